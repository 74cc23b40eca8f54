//! Reads a record's headers. librdkafka gives a name as a C string, which ends at a NUL, and rdkafka panics on one that is
//! not UTF-8.

use std::cell::Cell;
use std::collections::HashMap;
use std::{panic, process};

use anyhow::{anyhow, ensure};
use raftsman_records::{Batches, Record};
use rdkafka::Message;
use rdkafka::message::{Header, Headers};

use super::refetch::Refetcher;
use crate::output;

/// A header's name and value.
pub(super) type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

thread_local! {
    /// The partition and offset of the record whose headers are being read.
    static READING: Cell<Option<(i32, i64)>> = const { Cell::new(None) };
}

/// Has such a name end the command with an error that says where it is. A release cannot catch a panic.
pub(super) fn explain_unreadable_names() {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let Some((partition, offset)) = READING.get() else { return report_panic(panic) };
        output::note(format_args!(
            "error: the record at offset {offset} of partition {partition} has a header whose name is not UTF-8\nGo on \
             after it with --partition {partition} --offset {}, or look at it in the console.",
            offset + 1
        ));
        process::exit(1);
    }));
}

/// Whether librdkafka gave a record's names whole. The worst of them counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Names {
    Whole,
    Unknown,
    Cut,
}

/// Each header in order, with its name up to any NUL.
pub(super) fn of(message: &impl Message) -> (Vec<RecordHeader<'_>>, Names) {
    READING.set(Some((message.partition(), message.offset())));
    let headers = Vec::from_iter(message.headers().into_iter().flat_map(Headers::iter));
    READING.set(None);
    let names = headers.iter().map(judge_name).max().unwrap_or(Names::Whole);
    (headers.into_iter().map(|header| (header.key.as_bytes(), header.value)).collect(), names)
}

/// librdkafka keeps a value right after its name and a NUL, so a name that ends sooner was cut. A test holds it to that.
fn judge_name(header: &Header<'_, &[u8]>) -> Names {
    match header.value {
        None | Some([]) => Names::Unknown,
        Some(value) if value.as_ptr() == header.key.as_bytes().as_ptr_range().end.wrapping_add(1) => Names::Whole,
        Some(_) => Names::Cut,
    }
}

/// Reads headers' names from the batches themselves.
pub(super) struct WholeNames<'a> {
    /// It is an error only once a name is needed.
    refetcher: anyhow::Result<Refetcher<'a>>,
    /// Each partition's last fetch.
    fetched: HashMap<i32, FetchedNames>,
}

#[derive(Default)]
struct FetchedNames {
    /// The records that have headers, in order.
    offsets: Vec<i64>,
    /// All the names of each record that has a NUL in one.
    with_nul: HashMap<i64, Vec<Vec<u8>>>,
}

impl<'a> WholeNames<'a> {
    pub(super) fn new(refetcher: anyhow::Result<Refetcher<'a>>) -> Self {
        Self { refetcher, fetched: HashMap::new() }
    }

    /// Replaces the names in a record's `headers`, if one was cut.
    pub(super) fn mend<'n>(
        &'n mut self,
        partition: i32,
        offset: i64,
        headers: &mut [RecordHeader<'n>],
    ) -> anyhow::Result<()> {
        let fetched = self.fetched.entry(partition).or_default();
        if fetched.offsets.binary_search(&offset).is_err() {
            let refetcher = self.refetcher.as_mut().map_err(|error| anyhow!("{error}"))?;
            *fetched = FetchedNames::read(&refetcher.fetch(partition, offset)?)?;
            ensure!(fetched.offsets.contains(&offset), "compaction has removed the record");
        }
        for (header, name) in headers.iter_mut().zip(fetched.with_nul.get(&offset).into_iter().flatten()) {
            header.0 = name;
        }
        Ok(())
    }
}

impl FetchedNames {
    fn read(batches: &[u8]) -> anyhow::Result<Self> {
        let mut fetched = Self::default();
        for batch in Batches::new(batches).map_while(Result::ok) {
            let mut records = batch.records();
            while let Some(Record { offset, headers, .. }) = records.next_record()? {
                fetched.offsets.extend((headers.len() > 0).then_some(offset.0));
                if headers.clone().any(|(name, _)| name.contains(&0)) {
                    fetched.with_nul.insert(offset.0, headers.map(|(name, _)| name.to_vec()).collect());
                }
            }
        }
        Ok(fetched)
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::Timestamp;
    use rdkafka::message::{OwnedHeaders, OwnedMessage};

    use super::*;

    #[test]
    fn a_cut_name_is_told_by_where_its_value_lies() {
        for (key, value, names) in [
            ("a", Some("v"), Names::Whole),
            ("", Some("v"), Names::Whole),
            ("a\0", Some("v"), Names::Cut),
            ("a", Some(""), Names::Unknown),
            ("a", None, Names::Unknown),
        ] {
            let headers = Some(OwnedHeaders::new().insert(Header { key, value }));
            let message = OwnedMessage::new(None, None, "t".into(), Timestamp::NotAvailable, 0, 0, headers);
            assert_eq!(of(&message).1, names, "{key:?}");
        }
    }
}
