//! What clients were told about one partition, and whether its final log bears that out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::str::FromStr;

/// A record's value: who wrote it, and its place among that producer's records in the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub(crate) producer: usize,
    pub(crate) number: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// How many records each producer has sent.
    pub(crate) sent: HashMap<usize, u64>,
    /// The acknowledged records. An offset is negative where librdkafka inferred success from that of a later batch.
    pub(crate) acknowledged: Vec<(i64, Stamp)>,
    /// What the group's members were given. `None` is a value that is no stamp.
    pub(crate) read: Vec<(i64, Option<Stamp>)>,
    /// The highest offset whose commit has been acknowledged.
    pub(crate) committed: i64,
    pub(crate) resumptions: Vec<Resumption>,
}

/// One lookup of the group's offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resumption {
    /// What had been committed before the lookup began.
    pub(crate) committed: i64,
    pub(crate) found: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Anomaly {
    /// An acknowledged record is not in the log, or not at the offset that it was given.
    Lost,
    Doubled,
    /// A producer's records are not in the order that it sent them.
    Reordered,
    /// The log holds a record that nobody sent.
    Phantom,
    /// A consumer was given a record that the log does not hold there.
    TakenBack,
    /// The group passed over a record.
    Skipped,
    CommitWentBack,
}

impl History {
    /// Every instance of each anomaly. `log` is the whole partition, from offset 0.
    pub(crate) fn check(&self, log: &BTreeMap<i64, Option<Stamp>>) -> BTreeMap<Anomaly, Vec<String>> {
        let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut report = |anomaly, instance| found.entry(anomaly).or_default().push(instance);

        let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
        let was_sent = |stamp: &Stamp| self.sent.get(&stamp.producer).is_some_and(|sent| stamp.number < *sent);
        for (offset, value) in log {
            let anomaly = match value.filter(was_sent) {
                None => Anomaly::Phantom,
                Some(stamp) if !seen.insert(stamp) => Anomaly::Doubled,
                Some(stamp) if latest.insert(stamp.producer, stamp.number) > Some(stamp.number) => Anomaly::Reordered,
                Some(_) => continue,
            };
            report(anomaly, format!("{value:?} at {offset}"));
        }

        let (placed, implied): (Vec<_>, Vec<_>) = self.acknowledged.iter().partition(|(offset, _)| *offset >= 0);
        for (_, stamp) in implied.into_iter().filter(|(_, stamp)| !seen.contains(stamp)) {
            report(Anomaly::Lost, format!("{stamp:?}, which is nowhere in the log"));
        }
        let acknowledged = placed.into_iter().map(|(offset, stamp)| (Anomaly::Lost, offset, Some(stamp)));
        let read = self.read.iter().map(|&(offset, value)| (Anomaly::TakenBack, offset, value));
        for (anomaly, offset, value) in acknowledged.chain(read).filter(|(_, at, value)| log.get(at) != Some(value)) {
            report(anomaly, format!("{value:?} at {offset}, where the log has {:?}", log.get(&offset)));
        }

        let read: HashSet<i64> = self.read.iter().map(|(offset, _)| *offset).collect();
        for (offset, _) in log.range(..self.committed).filter(|(offset, _)| !read.contains(offset)) {
            report(Anomaly::Skipped, format!("offset {offset}"));
        }
        for resumption in self.resumptions.iter().filter(|one| one.found < one.committed) {
            report(Anomaly::CommitWentBack, format!("{resumption:?}"));
        }
        found
    }
}

impl Stamp {
    pub(crate) fn encode(self) -> String {
        format!("{}:{}", self.producer, self.number)
    }

    pub(crate) fn decode(value: &[u8]) -> Option<Self> {
        let (producer, number) = str::from_utf8(value).ok()?.split_once(':')?;
        Some(Self { producer: usize::from_str(producer).ok()?, number: u64::from_str(number).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::Anomaly::*;
    use super::*;

    fn values(text: &str) -> impl Iterator<Item = (i64, Option<Stamp>)> {
        (0..)
            .zip(text.split(' '))
            .filter(|(_, value)| *value != "-")
            .map(|(at, value)| (at, Stamp::decode(value.as_bytes())))
    }

    #[test]
    fn a_record_that_was_acknowledged_without_an_offset_may_be_anywhere_but_must_be_there() {
        let acknowledged = vec![(-1001, Stamp { producer: 0, number: 1 })];
        let history = History { sent: [(0, 2)].into(), acknowledged, ..History::default() };
        let anomalies = |log| Vec::from_iter(history.check(&values(log).collect()).into_keys());
        assert_eq!((anomalies("0:0 0:1"), anomalies("0:0")), (vec![], vec![Lost]));
    }

    #[test]
    fn each_check_fails_alone() {
        // Producers 0 and 1 have each sent two records, and the group has committed offset 2.
        for (acknowledged, read, resumed_at, log, expected) in [
            ("0:0 1:0 0:1", "0:0 1:0", 2, "0:0 1:0 0:1", None),
            ("0:0 1:0", "0:0 1:0", 3, "0:0 1:0 0:1", None),
            ("0:0 1:0 0:1", "0:0 1:0", 2, "0:0 1:0", Some(Lost)),
            ("0:0 1:0 0:1", "0:0 1:0", 2, "0:0 1:0 1:1 0:1", Some(Lost)),
            ("0:0 1:0 - 0:1", "0:0 1:0", 2, "0:0 1:0 0:1 0:1", Some(Doubled)),
            ("0:1 1:0 0:0", "0:1 1:0", 2, "0:1 1:0 0:0", Some(Reordered)),
            ("0:0 1:0", "0:0 1:0", 2, "0:0 1:0 0:2", Some(Phantom)),
            ("0:0 1:0", "0:0 1:0", 2, "0:0 1:0 junk", Some(Phantom)),
            ("0:0 1:0", "0:0 1:0 1:1", 2, "0:0 1:0 0:1", Some(TakenBack)),
            ("0:0 1:0", "- 1:0", 2, "0:0 1:0", Some(Skipped)),
            ("0:0 1:0", "0:0 1:0", 1, "0:0 1:0", Some(CommitWentBack)),
        ] {
            let history = History {
                sent: [(0, 2), (1, 2)].into(),
                acknowledged: values(acknowledged).map(|(offset, stamp)| (offset, stamp.unwrap())).collect(),
                read: values(read).collect(),
                committed: 2,
                resumptions: vec![Resumption { committed: 2, found: resumed_at }],
            };
            let found: Vec<Anomaly> = history.check(&values(log).collect()).into_keys().collect();
            assert_eq!(found, Vec::from_iter(expected), "acknowledged {acknowledged}, read {read}, log {log}");
        }
    }
}
