//! The promises of a share group, checked for each record.

use std::collections::BTreeMap;

use crate::{Acknowledgement, History, Outcome, RecordHistory, Time, Verdict};

/// What a partition holds in the end.
pub struct Log {
    pub partition: String,
    /// The values that the group may be given, by their offsets.
    pub values: BTreeMap<i64, String>,
    /// Whether `values` has all that there ever were. Retention and compaction remove some.
    pub is_whole: bool,
    /// Whether an offset may have stood for two records. Then only delivery counts can be checked.
    pub may_have_lost: bool,
    /// The group's start offset, below which it says that every record is finished.
    pub start_offset: i64,
}

#[derive(Debug)]
pub struct DeadLetter {
    pub partition: String,
    pub offset: i64,
    pub count: i16,
    pub is_rejected: bool,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// A record is behind the start offset, and is neither accepted nor a dead letter.
    Lost,
    /// A fetch that was sent after an accept or a reject was confirmed has returned the record (rule 20).
    CameBack,
    /// A fetch that was sent after a release was confirmed has not counted that delivery.
    CountWentBack,
    OverLimit,
    /// A record was finished in two ways.
    FinishedTwice,
    /// A dead letter was neither rejected nor out of deliveries.
    WronglyDead,
    /// A delivery or a dead letter is not what the log has for the group at that offset.
    Phantom,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub records: usize,
    /// The records with an accept that was confirmed.
    pub accepted: usize,
    /// The records that are no dead letters, and whose only accepts have an unknown outcome.
    pub accepted_unconfirmed: usize,
    pub dead_letters: usize,
    /// The copies of dead letters beyond the first.
    pub repeated_dead_letters: usize,
    pub redeliveries: usize,
    pub renewals: usize,
    pub refusals: usize,
}

impl DeadLetter {
    /// Reads a record of the dead-letter topic, unless it lacks a header of KIP-1191.
    pub fn read(headers: &BTreeMap<String, String>, value: String) -> Option<Self> {
        let field = |name| headers.get(&format!("__dlq.errors.{name}"));
        Some(Self {
            partition: format!("{}-{}", field("topic")?, field("partition")?),
            offset: field("offset")?.parse().ok()?,
            count: field("delivery.count")?.parse().ok()?,
            is_rejected: field("message")?.contains("rejected"),
            value,
        })
    }
}

impl History {
    /// Returns the counts or, for each anomaly, how often it occurs and its first instance.
    pub fn check(&self, logs: &[Log], letters: &[DeadLetter], limit: i16) -> Result<Counts, String> {
        let (mut counts, mut found) = (Counts::default(), BTreeMap::<Anomaly, (usize, String)>::new());
        let (no_records, no_events) = (BTreeMap::new(), RecordHistory::default());
        for log in logs {
            let records = self.partitions.get(&log.partition).unwrap_or(&no_records);
            let known = log.values.keys().chain(records.keys());
            let mut offsets = BTreeMap::from_iter(known.map(|offset| (*offset, Vec::new())));
            for letter in letters.iter().filter(|letter| letter.partition == log.partition) {
                offsets.entry(letter.offset).or_default().push(letter);
            }
            let mut passable_from = 0;
            for (offset, letters) in offsets {
                let history = records.get(&offset).unwrap_or(&no_events);
                let record = Record { log, offset, history, letters, limit, passable_from };
                for anomaly in record.anomalies() {
                    let describe = || format!("{}@{offset}, {history:?}, {:?}", log.partition, record.letters);
                    found.entry(anomaly).or_insert_with(|| (0, describe())).0 += 1;
                }
                record.count(&mut counts);
                passable_from = passable_from.max(record.finishable_from());
            }
        }
        let describe = |(anomaly, (count, first))| format!("{count} {anomaly:?}, the first being {first}");
        if found.is_empty() { Ok(counts) } else { Err(Vec::from_iter(found.into_iter().map(describe)).join("\n")) }
    }
}

struct Record<'a> {
    log: &'a Log,
    offset: i64,
    history: &'a RecordHistory,
    letters: Vec<&'a DeadLetter>,
    limit: i16,
    /// Before this, an earlier record was surely unfinished, so the start offset had not passed this one.
    passable_from: Time,
}

impl Record<'_> {
    fn anomalies(&self) -> impl Iterator<Item = Anomaly> {
        let (Self { log, letters, limit, .. }, deliveries) = (self, &self.history.deliveries);
        let value = log.values.get(&self.offset);
        let later = |confirmed: Time| deliveries.iter().filter(move |delivery| delivery.asked > confirmed);
        let came_back = self.confirmed().any(|(one, at)| is_final(one) && later(at).next().is_some());
        let count_went_back = self
            .confirmed()
            .any(|(one, at)| one.verdict == Verdict::Release && later(at).any(|delivery| delivery.count <= one.count));
        let is_lost =
            value.is_some() && self.offset < log.start_offset && letters.is_empty() && !self.may_have(Verdict::Accept);
        let is_wrongly_dead = letters
            .iter()
            .any(|one| if one.is_rejected { !self.may_have(Verdict::Reject) } else { one.count < *limit });
        let mut copies = deliveries.iter().map(|one| &one.value).chain(letters.iter().map(|one| &one.value));
        let is_phantom = copies.any(|copy| value.map_or(log.is_whole, |value| value != copy));
        let mut counts = deliveries.iter().map(|one| one.count).chain(letters.iter().map(|one| one.count));
        let checks = [
            (Anomaly::Lost, is_lost),
            (Anomaly::CameBack, came_back),
            (Anomaly::CountWentBack, count_went_back),
            (Anomaly::OverLimit, counts.any(|count| !(1..=*limit).contains(&count))),
            (Anomaly::FinishedTwice, value.is_some() && self.is_finished_twice()),
            (Anomaly::WronglyDead, is_wrongly_dead),
            (Anomaly::Phantom, is_phantom),
        ];
        let applies = |anomaly| anomaly == Anomaly::OverLimit || !log.may_have_lost;
        checks.into_iter().filter_map(move |(anomaly, is_found)| (is_found && applies(anomaly)).then_some(anomaly))
    }

    /// As in Kafka, an acknowledgement below the start offset succeeds and does nothing. So one binds only if it was
    /// confirmed while the start offset cannot have passed its record.
    fn is_finished_twice(&self) -> bool {
        let binding = self.confirmed().filter(|(one, at)| is_final(one) && *at < self.passable_from);
        match Vec::from_iter(binding.map(|(one, _)| one.verdict))[..] {
            [] => false,
            [Verdict::Accept] => !self.letters.is_empty(),
            [_] => self.letters.iter().any(|letter| !letter.is_rejected),
            _ => true,
        }
    }

    /// The earliest time at which the record may have been finished. No member need see it run out of deliveries, or be
    /// deleted.
    fn finishable_from(&self) -> Time {
        if !self.log.values.contains_key(&self.offset) || self.letters.iter().any(|letter| !letter.is_rejected) {
            return 0;
        }
        self.not_refused().filter(|one| is_final(one)).map(|one| one.sent).min().unwrap_or(0)
    }

    fn count(&self, counts: &mut Counts) {
        let confirmed = |verdict| self.confirmed().filter(|(one, _)| one.verdict == verdict).count();
        match (self.letters.len(), confirmed(Verdict::Accept)) {
            (0, 0) if !self.may_have(Verdict::Accept) => return,
            (0, 0) => counts.accepted_unconfirmed += 1,
            (0, _) => counts.accepted += 1,
            (copies, _) => {
                counts.dead_letters += 1;
                counts.repeated_dead_letters += copies - 1;
            }
        }
        counts.records += 1;
        counts.redeliveries += self.history.deliveries.len().saturating_sub(1);
        counts.renewals += confirmed(Verdict::Renew);
        counts.refusals += self.history.acknowledgements.len() - self.not_refused().count();
    }

    fn may_have(&self, verdict: Verdict) -> bool {
        self.not_refused().any(|one| one.verdict == verdict)
    }

    fn not_refused(&self) -> impl Iterator<Item = &Acknowledgement> {
        self.history.acknowledgements.iter().filter(|one| one.outcome != Outcome::Refused)
    }

    fn confirmed(&self) -> impl Iterator<Item = (&Acknowledgement, Time)> {
        self.history.acknowledgements.iter().filter_map(|one| match one.outcome {
            Outcome::Confirmed(at) => Some((one, at)),
            _ => None,
        })
    }
}

fn is_final(acknowledgement: &Acknowledgement) -> bool {
    matches!(acknowledgement.verdict, Verdict::Accept | Verdict::Reject)
}
