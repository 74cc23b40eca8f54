//! One record as one line.

use std::io::{self, Write};

use raftsman_ids::LeaderEpoch;
use rdkafka::Message;
use serde_json::{Value, json};

use super::headers::RecordHeader;
use crate::output::{json_bytes, printable};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Field {
    Partition,
    Offset,
    /// The epoch of the leader that took the record
    Epoch,
    Timestamp,
    Headers,
    Key,
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    /// Keys and values byte for byte, for a pipe or a file.
    Raw,
    /// Keys and values with control characters escaped, for a terminal.
    Escaped,
    /// JSON with every field, whatever `--print` says. Only the epoch must be asked for, since it costs a request.
    Json,
}

pub(super) struct Record<'a> {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) epoch: Option<LeaderEpoch>,
    pub(super) timestamp: rdkafka::Timestamp,
    pub(super) headers: Vec<RecordHeader<'a>>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// The record without its epoch and headers, which can cost a request each.
    pub(super) fn bare(message: &'a impl Message) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
            epoch: None,
            timestamp: message.timestamp(),
            headers: Vec::new(),
            key: message.key(),
            value: message.payload(),
        }
    }

    pub(super) fn write(&self, out: &mut impl Write, fields: &[Field], style: Style) -> io::Result<()> {
        if let Style::Json = style {
            return writeln!(out, "{}", self.json());
        }
        for &field in fields {
            self.write_field(out, field, style)?;
            out.write_all(b"\t")?;
        }
        write_bytes(out, self.value, style)?;
        out.write_all(b"\n")
    }

    /// Writes a field with the label of `kafka-console-consumer`.
    fn write_field(&self, out: &mut impl Write, field: Field, style: Style) -> io::Result<()> {
        match field {
            Field::Partition => write!(out, "Partition:{}", self.partition),
            Field::Offset => write!(out, "Offset:{}", self.offset),
            Field::Epoch => match self.epoch {
                Some(epoch) => write!(out, "Epoch:{epoch}"),
                None => write!(out, "Epoch:unknown"),
            },
            Field::Timestamp => match self.timestamp {
                rdkafka::Timestamp::CreateTime(ms) => write!(out, "CreateTime:{ms}"),
                rdkafka::Timestamp::LogAppendTime(ms) => write!(out, "LogAppendTime:{ms}"),
                rdkafka::Timestamp::NotAvailable => write!(out, "NO_TIMESTAMP"),
            },
            Field::Headers if self.headers.is_empty() => write!(out, "NO_HEADERS"),
            Field::Headers => self.headers.iter().enumerate().try_for_each(|(index, &(name, value))| {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                write_bytes(out, Some(name), Style::Escaped)?;
                out.write_all(b":")?;
                write_bytes(out, value, style)
            }),
            Field::Key => write_bytes(out, self.key, style),
        }
    }

    fn json(&self) -> Value {
        let headers = self
            .headers
            .iter()
            .map(|&(name, value)| json!({ "key": json_bytes(Some(name)), "value": json_bytes(value) }));
        let mut record = json!({
            "partition": self.partition,
            "offset": self.offset,
            "timestamp": self.timestamp.to_millis(),
            "headers": headers.collect::<Vec<_>>(),
            "key": json_bytes(self.key),
            "value": json_bytes(self.value),
        });
        if let Some(epoch) = self.epoch {
            record["epoch"] = epoch.0.into();
        }
        record
    }
}

fn write_bytes(out: &mut impl Write, bytes: Option<&[u8]>, style: Style) -> io::Result<()> {
    match (bytes, style) {
        (None, _) => out.write_all(b"null"),
        (Some(bytes), Style::Escaped) => bytes
            .utf8_chunks()
            .try_for_each(|chunk| write!(out, "{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii())),
        (Some(bytes), _) => out.write_all(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::Field::*;
    use super::*;

    #[test]
    fn a_record_is_one_line_in_each_style() {
        let record = Record {
            partition: 2,
            offset: 7,
            epoch: Some(LeaderEpoch(3)),
            timestamp: rdkafka::Timestamp::CreateTime(5),
            headers: vec![(b"h", Some("é".as_bytes()))],
            key: None,
            value: Some(b"v\x1b\xff"),
        };
        let json = r#"{"epoch":3,"headers":[{"key":"h","value":"é"}],"key":null,"offset":7,"partition":2,"timestamp":5,"value":{"base64":"dhv/"}}"#;
        for (fields, style, expected) in [
            (&[][..], Style::Raw, &b"v\x1b\xff"[..]),
            (&[Partition, Offset, Epoch, Key], Style::Raw, b"Partition:2\tOffset:7\tEpoch:3\tnull\tv\x1b\xff"),
            (&[Timestamp, Headers], Style::Escaped, "CreateTime:5\th:é\tv\\u{1b}\\xff".as_bytes()),
            (&[], Style::Json, json.as_bytes()),
        ] {
            let mut line = Vec::new();
            record.write(&mut line, fields, style).unwrap();
            assert_eq!(line, [expected, b"\n"].concat(), "{}", line.escape_ascii());
        }
    }
}
