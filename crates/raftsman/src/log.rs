//! `raftsman log dump`: prints segment files, and checks them as it goes.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use raftsman_ids::TxnResult;
use raftsman_records::{Batch, Header, Malformed, Marker, Record, TimestampType};
use serde_json::{Value, json};

use crate::output::{self, Output, json_bytes, printable, write_error};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the batches of a segment or a partition, and fail if any is damaged
    Dump {
        /// A .log file, or a partition's directory
        path: PathBuf,
        /// Print each record too
        #[arg(long)]
        records: bool,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let Command::Dump { path, records } = args.command;
    let out = BufWriter::new(io::stdout().lock());
    let mut dump = Dump { out, json: args.output.is_json(), records, damage: None };
    let dumped = segments(&path)?.iter().try_for_each(|segment| dump.segment(segment));
    output::unless_closed(dumped.and(dump.out.flush().map_err(write_error)))?;
    dump.ensure_undamaged()
}

fn segments(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot list {}", path.display()))?;
    let is_offset = |stem: &str| stem.bytes().all(|byte| byte.is_ascii_digit());
    files.retain(|file| file.file_name().and_then(|name| name.to_str()?.strip_suffix(".log")).is_some_and(is_offset));
    ensure!(
        !files.is_empty(),
        "{} holds no segments\nGive a partition's directory, such as data/node1/orders-0, or a .log file in one.",
        path.display()
    );
    files.sort();
    Ok(files)
}

struct Dump<W> {
    out: W,
    json: bool,
    records: bool,
    /// The first damage found. All of it is printed where it lies.
    damage: Option<String>,
}

impl<W: Write> Dump<W> {
    fn segment(&mut self, path: &Path) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(unreadable)?;
        let length = file.metadata().with_context(unreadable)?.len();
        let mut file = BufReader::new(file);
        self.line("", &[("segment", json!(path.to_string_lossy())), ("size", json!(length))])?;

        let mut bytes = Vec::new();
        let mut position = 0;
        while position < length {
            let left = length - position;
            read_batch(&mut file, left, &mut bytes).with_context(unreadable)?;
            match Batch::parse(&bytes) {
                Ok(batch) => self.batch(path, position, batch)?,
                Err(_) if all_zero(bytes.chain(&mut file)).with_context(unreadable)? => {
                    return self.line("", &[("position", json!(position)), ("preallocated", json!(left))]);
                }
                Err(Malformed::Torn) => {
                    return self.damaged(
                        path,
                        position,
                        &format!("a torn tail: the last {left} bytes are no whole batch"),
                    );
                }
                Err(cause) => return self.damaged(path, position, &format!("{cause}; {left} bytes are left unread")),
            }
            position += bytes.len() as u64;
        }
        Ok(())
    }

    fn batch(&mut self, path: &Path, position: u64, batch: Batch) -> anyhow::Result<()> {
        let checked = batch.check_crc();
        self.line("", &batch_fields(batch.header(), position, checked.is_ok()))?;
        if let Err(cause) = checked {
            return self.damaged(path, position, &cause.to_string());
        }
        if let Some(marker) = Marker::of(&batch).filter(|_| self.records) {
            return self.line("| ", &marker_fields(batch.header(), marker));
        }
        let mut records = batch.records();
        while self.records {
            match records.next_record() {
                Ok(Some(record)) => self.line("| ", &record_fields(record))?,
                Ok(None) => break,
                Err(cause) => return self.damaged(path, position, &cause.to_string()),
            }
        }
        Ok(())
    }

    fn damaged(&mut self, path: &Path, position: u64, cause: &str) -> anyhow::Result<()> {
        self.damage.get_or_insert_with(|| format!("{} is damaged at byte {position}: {cause}", path.display()));
        self.line("", &[("position", json!(position)), ("damage", json!(cause))])
    }

    /// Prints one line. Strings are quoted and escaped in text too, so that no record can pass for another line.
    fn line(&mut self, indent: &str, fields: &[(&str, Value)]) -> anyhow::Result<()> {
        let line = if self.json {
            Value::from_iter(fields.iter().cloned()).to_string()
        } else {
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}: {value}")).collect();
            printable(&format!("{indent}{}", fields.join(" ")))
        };
        writeln!(self.out, "{line}").map_err(write_error)
    }

    fn ensure_undamaged(self) -> anyhow::Result<()> {
        self.damage.map_or(Ok(()), |damage| Err(anyhow::Error::msg(damage)))
    }
}

/// Reads a header, and the rest of its batch if that lies within the `left` bytes of the file.
fn read_batch(file: &mut impl Read, left: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    file.take(Header::SIZE as u64).read_to_end(bytes)?;
    if let Ok(header) = Header::parse(bytes)
        && header.size() as u64 <= left
    {
        file.take((header.size() - Header::SIZE) as u64).read_to_end(bytes)?;
    }
    Ok(())
}

fn all_zero(rest: impl Read) -> io::Result<bool> {
    let first_other = BufReader::new(rest).bytes().find(|byte| !matches!(byte, Ok(0)));
    Ok(first_other.transpose()?.is_none())
}

/// A batch header's fields, with the names that `kafka-dump-log` gives them.
fn batch_fields(header: &Header, position: u64, valid: bool) -> [(&'static str, Value); 15] {
    let producer = header.producer();
    let time = match header.timestamp_type() {
        TimestampType::CreateTime => "CreateTime",
        TimestampType::LogAppendTime => "LogAppendTime",
    };
    [
        ("baseOffset", json!(header.base_offset())),
        ("lastOffset", json!(header.last_offset())),
        ("count", json!(header.record_count())),
        ("baseSequence", json!(producer.map_or(-1, |producer| producer.base_sequence))),
        ("producerId", json!(producer.map_or(-1, |producer| producer.id.0))),
        ("producerEpoch", json!(producer.map_or(-1, |producer| producer.epoch.0))),
        ("partitionLeaderEpoch", json!(header.leader_epoch())),
        ("isTransactional", json!(header.is_transactional())),
        ("isControl", json!(header.is_control())),
        ("position", json!(position)),
        (time, json!(header.max_timestamp())),
        ("size", json!(header.size())),
        ("compresscodec", json!(header.codec().name())),
        ("crc", json!(header.crc())),
        ("isvalid", json!(valid)),
    ]
}

fn marker_fields(header: &Header, marker: Marker) -> [(&'static str, Value); 4] {
    [
        ("offset", json!(header.base_offset())),
        ("timestamp", json!(marker.decided)),
        ("endTxnMarker", json!(if marker.outcome == TxnResult::Commit { "COMMIT" } else { "ABORT" })),
        ("coordinatorEpoch", json!(marker.coordinator_epoch)),
    ]
}

fn record_fields(record: Record) -> [(&'static str, Value); 5] {
    let headers =
        record.headers.map(|(key, value)| json!({ "key": json_bytes(Some(key)), "value": json_bytes(value) }));
    [
        ("offset", json!(record.offset)),
        ("timestamp", json!(record.timestamp)),
        ("headers", headers.collect()),
        ("key", json_bytes(record.key)),
        ("payload", json_bytes(record.value)),
    ]
}

#[cfg(test)]
mod tests {
    use raftsman_ids::Timestamp;
    use raftsman_records::{BatchBuilder, Codec};

    use super::*;

    fn batch(codec: Codec) -> Vec<u8> {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(5), Some(b"\xff"), Some("é\n\u{1b}".as_bytes()));
        builder.finish().into()
    }

    fn dump(segment: &[u8]) -> (String, Option<String>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, segment).unwrap();
        let mut dump = Dump { out: Vec::new(), json: false, records: true, damage: None };
        dump.segment(file.path()).unwrap();
        (String::from_utf8(dump.out).unwrap(), dump.damage)
    }

    #[test]
    fn a_record_stays_on_its_line() {
        assert_eq!(
            dump(&batch(Codec::Zstd)).0.lines().nth(2).unwrap(),
            r#"| offset: 0 timestamp: 5 headers: [] key: {"base64":"/w=="} payload: "é\n\u001b""#
        );
    }

    #[test]
    fn damage_is_named_and_placed() {
        let good = batch(Codec::None);
        let mut flipped = good.clone();
        flipped[Header::SIZE] ^= 1;
        for (tail, damage, records) in [
            (vec![], None, 1),
            (vec![0; 500], None, 1),
            (good[..20].to_vec(), Some("a torn tail"), 1),
            (good[..good.len() - 1].to_vec(), Some("a torn tail"), 1),
            ([&flipped[..], &good].concat(), Some("the batch fails its checksum"), 2),
            ([&[0; 500][..], &good].concat(), Some("the batch has format version 0"), 1),
        ] {
            let (text, found) = dump(&[&good[..], &tail].concat());
            assert_eq!(found.is_some(), damage.is_some(), "{text}");
            if let Some((found, damage)) = found.zip(damage) {
                assert!(found.contains(&format!("at byte {}: {damage}", good.len())), "{found}");
            }
            assert_eq!(text.matches("\n| ").count(), records, "{text}");
        }
    }
}
