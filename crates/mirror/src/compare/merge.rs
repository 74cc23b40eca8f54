//! Walking two logs side by side, to find the first record in which they differ.
//!
//! Each side compacts by itself, so in a compacted topic a record may be on one side only. That is no difference if a
//! later record of its key explains it. One that nothing explains is a deletion that the other side has seen alone.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use bytes::Bytes;
use raftsman_ids::Offset;
use raftsman_peer::mirror::{Comparison, Difference};
use raftsman_records::{Batch, Batches, Header, Malformed, Record};

use crate::source::Fetched;

/// The most keys that wait to be explained, at about 40 bytes each. With more, each pass takes a share of the keys.
const MAX_UNEXPLAINED: usize = if cfg!(test) { 4 } else { 900_000 };
/// Where the bytes begin that a mirror leaves as they are: after the offset, the length and the leader epoch.
const UNSTAMPED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Here,
    Source,
}

/// How a compacted topic is compared.
#[derive(Clone, Copy)]
pub(super) struct Compaction {
    /// This pass follows the keys whose hash leaves this remainder by `passes`.
    pub(super) pass: u64,
    pub(super) passes: u64,
    /// Where the copied records end, and those that were written here after a promotion begin.
    pub(super) copy_end: Offset,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Compared(Comparison),
    TooManyKeys,
}

pub(super) struct Merge {
    /// The offsets to compare. Later records only explain earlier ones.
    offsets: Range<Offset>,
    compaction: Option<Compaction>,
    /// The offset from which compaction has removed no tombstone here.
    removals_end: Offset,
    logs: [Cursor; 2],
    /// The latest value of each key that is on one side only, by the key's hash.
    unexplained: HashMap<u64, (Offset, Side)>,
    same_records: u64,
    difference: Option<Difference>,
}

/// How far one side has been read.
struct Cursor {
    position: Offset,
    batches: VecDeque<Entry>,
    /// Where reading stops, once that is known.
    end: Option<Offset>,
}

struct Entry {
    header: Header,
    bytes: Bytes,
    is_aborted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Digest {
    offset: Offset,
    /// The hash of the key, unless the record is one that no consumer is given or that has none.
    key: Option<u64>,
    is_tombstone: bool,
    contents: u64,
}

impl Merge {
    pub(super) fn new(offsets: Range<Offset>, compaction: Option<Compaction>) -> Self {
        let logs = [(); 2].map(|()| Cursor { position: offsets.start, batches: VecDeque::new(), end: None });
        let (unexplained, removals_end) = Default::default();
        Self { offsets, compaction, removals_end, logs, unexplained, same_records: 0, difference: None }
    }

    /// The side to read next and from where, or `None` once the outcome is known.
    pub(super) fn wanted(&self) -> Option<(Side, Offset)> {
        let is_wanted = |(_, log): &(Side, &Cursor)| {
            log.batches.is_empty()
                && log.end.is_none_or(|end| log.position < end)
                && (log.position < self.offsets.end || !self.unexplained.is_empty())
        };
        let next = [Side::Here, Side::Source].into_iter().zip(&self.logs).find(is_wanted);
        next.filter(|_| !self.is_decided()).map(|(side, log)| (side, log.position))
    }

    /// Takes what was read where it was [wanted](Self::wanted), and compares as far as it can. It decompresses.
    pub(super) fn take(mut self, side: Side, chunk: Fetched, removals_end: Offset) -> Self {
        self.removals_end = removals_end;
        self.offsets.start = self.offsets.start.max(chunk.log_start);
        let log = &mut self.logs[side as usize];
        let asked = log.position;
        if let Err(error) = log.extend(&chunk) {
            self.differ(asked, format!("{}, the batch is damaged: {error}", side.place()));
        }
        let log = &mut self.logs[side as usize];
        // Whatever made this side drop a record that has been read past was stable by now.
        if log.position >= self.offsets.end.min(chunk.last_stable_offset) || log.position == asked {
            log.end.get_or_insert(if log.position == asked { asked } else { chunk.last_stable_offset });
        }
        while self.wanted().is_none() && !self.is_decided() && self.step() {}
        self
    }

    pub(super) fn finish(self) -> Outcome {
        if self.unexplained.len() > MAX_UNEXPLAINED {
            return Outcome::TooManyKeys;
        }
        let unexplained = self.unexplained.into_values().filter(|(offset, _)| *offset >= self.offsets.start);
        let first = unexplained.min_by_key(|(offset, _)| *offset).map(|(offset, side)| {
            let description = format!("{}, and no later record of its key explains that", side.only());
            Difference { offset, description }
        });
        Outcome::Compared(Comparison { records: self.same_records, difference: self.difference.or(first) })
    }

    fn is_decided(&self) -> bool {
        self.difference.is_some() || self.unexplained.len() > MAX_UNEXPLAINED
    }

    fn differ(&mut self, offset: Offset, description: String) {
        self.difference.get_or_insert(Difference { offset, description });
    }

    /// Compares the next batch, and returns whether there was one.
    fn step(&mut self) -> bool {
        let next = |log: &Cursor| log.batches.front().map(|entry| entry.header.base_offset());
        let Some(base) = self.logs.iter().filter_map(next).min() else { return false };
        let entries =
            self.logs.each_mut().map(|log| log.batches.pop_front_if(|entry| entry.header.base_offset() == base));
        let is_compared = self.offsets.contains(&base);
        if let [Some(here), Some(source)] = &entries
            && is_compared
            && self.unexplained.is_empty()
            && (&here.bytes[UNSTAMPED..], here.is_aborted) == (&source.bytes[UNSTAMPED..], source.is_aborted)
        {
            self.same_records += if here.is_data() { u64::from(here.header.record_count().unsigned_abs()) } else { 0 };
        } else if let Err((side, error)) = self.compare_records(&entries) {
            self.differ(base, format!("{}, the batch is damaged: {error}", side.place()));
        }
        true
    }

    fn compare_records(&mut self, entries: &[Option<Entry>; 2]) -> Result<(), (Side, Malformed)> {
        let is_data = entries.iter().flatten().all(Entry::is_data);
        let [mut here, mut source] = entries.each_ref().map(|entry| entry.iter().flat_map(Entry::digests));
        let (mut ours, mut theirs) = (None, None);
        while !self.is_decided() {
            ours = ours.map(Ok).or_else(|| here.next()).transpose().map_err(|error| (Side::Here, error))?;
            theirs = theirs.map(Ok).or_else(|| source.next()).transpose().map_err(|error| (Side::Source, error))?;
            let Some(offset) = [ours, theirs].iter().flatten().map(|record: &Digest| record.offset).min() else {
                break;
            };
            let pair = [&mut ours, &mut theirs].map(|next| next.take_if(|record| record.offset == offset));
            match pair {
                _ if offset < self.offsets.start => {}
                _ if offset >= self.offsets.end => pair.iter().flatten().for_each(|record| self.explain(record)),
                [Some(ours), Some(theirs)] if ours == theirs => {
                    self.same_records += u64::from(is_data);
                    self.explain(&ours);
                }
                [Some(_), Some(_)] => self.differ(offset, "the two sides have different records".into()),
                [Some(ours), None] => self.handle_lone(Side::Here, ours),
                [None, theirs] => theirs.into_iter().for_each(|theirs| self.handle_lone(Side::Source, theirs)),
            }
        }
        Ok(())
    }

    fn explain(&mut self, later: &Digest) {
        later.key.and_then(|key| self.unexplained.remove(&key));
    }

    fn handle_lone(&mut self, side: Side, Digest { offset, key, is_tombstone, .. }: Digest) {
        let Some(Compaction { pass, passes, copy_end }) = self.compaction else {
            return self.differ(offset, side.only().into());
        };
        let Some(key) = key.filter(|key| key % passes == pass) else { return };
        match (side, is_tombstone) {
            (Side::Source, true) if offset >= self.removals_end => self.differ(offset, side.only().into()),
            // A tombstone that was written after the promotion may have deleted it, and be gone itself.
            (Side::Source, false) if self.removals_end > copy_end => {}
            (_, false) => _ = self.unexplained.insert(key, (offset, side)),
            (_, true) if self.unexplained.get(&key).is_some_and(|(_, held)| *held == side) => {
                _ = self.unexplained.remove(&key)
            }
            (_, true) => {}
        }
    }
}

impl Cursor {
    /// Queues the chunk's batches, and works out which are aborted as a consumer does.
    fn extend(&mut self, Fetched { records, aborted, log_start, .. }: &Fetched) -> Result<(), Malformed> {
        let mut listed = BTreeSet::from_iter(aborted.iter().map(|one| (one.first_offset, one.producer)));
        let mut aborting = BTreeSet::new();
        for batch in Batches::new(records).take_while(|batch| !matches!(batch, Err(Malformed::Torn))) {
            let batch = batch?.checked()?;
            let header = *batch.header();
            aborting
                .extend(listed.extract_if(.., |(first, _)| *first < header.end_offset()).map(|(_, producer)| producer));
            let producer = header.producer().filter(|_| header.is_transactional()).map(|producer| producer.id);
            if let Some(ended) = producer.filter(|_| header.is_control()) {
                aborting.remove(&ended);
            }
            let is_aborted = producer.is_some_and(|id| aborting.contains(&id));
            if header.end_offset() > self.position && header.record_count() > 0 {
                self.batches.push_back(Entry { header, bytes: records.slice_ref(batch.as_bytes()), is_aborted });
            }
            self.position = self.position.max(header.end_offset());
        }
        self.position = self.position.max(*log_start);
        Ok(())
    }
}

impl Entry {
    fn is_data(&self) -> bool {
        !self.header.is_control() && !self.is_aborted
    }

    fn digests(&self) -> impl Iterator<Item = Result<Digest, Malformed>> {
        let mut records = Batch::parse(&self.bytes).expect("an entry is a whole batch").records();
        std::iter::from_fn(move || records.next_record().map(|next| next.map(|record| self.digest(record))).transpose())
    }

    fn digest(&self, Record { offset, timestamp, key, value, headers }: Record<'_>) -> Digest {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let key = (key.is_some() && self.is_data()).then(|| hasher.finish());
        (timestamp, value, self.is_aborted, self.header.producer().map(|producer| producer.id)).hash(&mut hasher);
        headers.for_each(|header| header.hash(&mut hasher));
        Digest { offset, key, is_tombstone: value.is_none(), contents: hasher.finish() }
    }
}

impl Side {
    fn place(self) -> &'static str {
        if self == Self::Here { "here" } else { "at the source" }
    }

    fn only(self) -> &'static str {
        if self == Self::Here {
            "the record is here and not at the source"
        } else {
            "the record is at the source and not here"
        }
    }
}
