//! Kafka's offset checkpoint files, which hold high watermarks and the cleaner's offsets.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;
use std::path::Path;

use raftsman_host::fs::{self, if_present};
use raftsman_ids::{Offset, TopicPartition};

/// An offset for each partition, in Kafka's text format: a version, a count, then lines of `topic partition offset`.
///
/// It is a hint that people edit by hand, so reading takes what it can and never fails.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct OffsetCheckpoint {
    pub offsets: BTreeMap<TopicPartition, Offset>,
    /// The first thing wrong with the file. It quotes none of the file's text.
    pub garbled: Option<String>,
}

const VERSION: &str = "0";

impl OffsetCheckpoint {
    /// Reads the file. A missing one counts as empty. Blocks on the disk.
    pub fn read(path: &Path) -> Self {
        match if_present(fs::read(path)) {
            Ok(None) => Self::default(),
            Ok(Some(bytes)) => Self::parse(&String::from_utf8_lossy(&bytes)),
            Err(error) => Self { garbled: Some(format!("it cannot be read: {error}")), ..Self::default() },
        }
    }

    /// Replaces the file durably. Blocks on the disk.
    pub fn write<'a>(path: &Path, offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>) -> io::Result<()> {
        let (mut lines, mut count) = (String::new(), 0);
        for (partition, offset) in offsets {
            writeln!(lines, "{} {} {offset}", partition.topic, partition.index).expect("a string takes any write");
            count += 1;
        }
        Ok(fs::replace(path, format!("{VERSION}\n{count}\n{lines}").as_bytes())?)
    }

    fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).peekable();
        let mut preamble = || lines.next_if(|(_, line)| parse_entry(line).is_none()).map(|(_, line)| line);
        let (version, count) = (preamble(), preamble().and_then(|count| count.parse::<usize>().ok()));

        let mut offsets = BTreeMap::new();
        let mut garbled = (version != Some(VERSION)).then(|| format!("it does not begin with version {VERSION}"));
        for (number, line) in lines {
            match parse_entry(line) {
                // Of two entries the lower is the safe one: it costs only work.
                Some((partition, offset)) => {
                    offsets.entry(partition).and_modify(|other| *other = offset.min(*other)).or_insert(offset);
                }
                None => garbled = garbled.or_else(|| Some(format!("line {number} is not \"topic partition offset\""))),
            }
        }
        if count != Some(offsets.len()) {
            garbled.get_or_insert_with(|| format!("its count does not match its {} entries", offsets.len()));
        }
        Self { offsets, garbled }
    }
}

fn parse_entry(line: &str) -> Option<(TopicPartition, Offset)> {
    let mut words = line.split_whitespace();
    let partition = TopicPartition { topic: words.next()?.parse().ok()?, index: words.next()?.parse().ok()? };
    let offset: Offset = words.next()?.parse().ok()?;
    (words.next().is_none() && partition.index >= 0 && offset.0 >= 0).then_some((partition, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_good_entries_are_read_and_the_first_fault_is_named() {
        let bad_line = Some("line 3 is not \"topic partition offset\"");
        let no_version = Some("it does not begin with version 0");
        let cases: [(&str, &[i64], Option<&str>); 8] = [
            ("0\n2\na 0 5\nb 1 7\n", &[5, 7], None),
            ("\u{feff}0\r\n\r\n 1 \r\n a \t0  5", &[5], None),
            ("0\n2\na 0 five\nb 1 7\n", &[7], bad_line),
            ("0\n1\n\0\0\0", &[], bad_line),
            ("0\n1\na 0 -5\n", &[], bad_line),
            ("0\n2\na 0 9\na 0 5\n", &[5], Some("its count does not match its 1 entries")),
            ("a 0 5\n", &[5], no_version),
            ("", &[], no_version),
        ];
        for (text, offsets, garbled) in cases {
            let read = OffsetCheckpoint::parse(text);
            assert_eq!(read.offsets.values().map(|offset| offset.0).collect::<Vec<_>>(), offsets, "{text:?}");
            assert_eq!(read.garbled.as_deref(), garbled, "{text:?}");
        }
    }

    #[test]
    fn it_is_written_in_kafkas_format() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("cleaner-offset-checkpoint");
        assert_eq!(OffsetCheckpoint::read(&path), OffsetCheckpoint::default());
        OffsetCheckpoint::write(&path, [(&TopicPartition::parse("a-1").unwrap(), Offset(5))]).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "0\n1\na 1 5\n");
    }
}
