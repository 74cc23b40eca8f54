//! One record as one line.

use std::io::{self, Write};

use raftsman_ids::LeaderEpoch;
use rdkafka::Message;
use serde_json::{Value, json};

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

pub(super) struct Record<'a, M> {
    pub(super) message: &'a M,
    pub(super) epoch: Option<LeaderEpoch>,
}

impl<M: Message> Record<'_, M> {
    pub(super) fn write(&self, out: &mut impl Write, fields: &[Field], style: Style) -> io::Result<()> {
        if let Style::Json = style {
            return writeln!(out, "{}", self.json());
        }
        for &field in fields {
            self.write_field(out, field, style)?;
            out.write_all(b"\t")?;
        }
        write_bytes(out, self.message.payload(), style)?;
        out.write_all(b"\n")
    }

    /// Writes a field with the label of `kafka-console-consumer`.
    fn write_field(&self, out: &mut impl Write, field: Field, style: Style) -> io::Result<()> {
        match field {
            Field::Partition => write!(out, "Partition:{}", self.message.partition()),
            Field::Offset => write!(out, "Offset:{}", self.message.offset()),
            Field::Epoch => match self.epoch {
                Some(epoch) => write!(out, "Epoch:{epoch}"),
                None => write!(out, "Epoch:unknown"),
            },
            Field::Timestamp => match self.message.timestamp() {
                rdkafka::Timestamp::CreateTime(ms) => write!(out, "CreateTime:{ms}"),
                rdkafka::Timestamp::LogAppendTime(ms) => write!(out, "LogAppendTime:{ms}"),
                rdkafka::Timestamp::NotAvailable => write!(out, "NO_TIMESTAMP"),
            },
            Field::Headers if self.headers().next().is_none() => write!(out, "NO_HEADERS"),
            Field::Headers => self.headers().enumerate().try_for_each(|(index, (key, value))| {
                write!(out, "{}{}:", if index == 0 { "" } else { "," }, printable(key))?;
                write_bytes(out, value, style)
            }),
            Field::Key => write_bytes(out, self.message.key(), style),
        }
    }

    fn json(&self) -> Value {
        let headers = self.headers().map(|(key, value)| json!({ "key": key, "value": json_bytes(value) }));
        let mut record = json!({
            "partition": self.message.partition(),
            "offset": self.message.offset(),
            "timestamp": self.message.timestamp().to_millis(),
            "headers": headers.collect::<Vec<_>>(),
            "key": json_bytes(self.message.key()),
            "value": json_bytes(self.message.payload()),
        });
        if let Some(epoch) = self.epoch {
            record["epoch"] = epoch.0.into();
        }
        record
    }

    fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        super::headers::of(self.message)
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
    use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};

    use super::Field::*;
    use super::*;

    #[test]
    fn a_record_is_one_line_in_each_style() {
        let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some("é") });
        let time = rdkafka::Timestamp::CreateTime(5);
        let message = OwnedMessage::new(Some(b"v\x1b\xff".into()), None, "t".into(), time, 2, 7, Some(headers));
        let json = r#"{"epoch":3,"headers":[{"key":"h","value":"é"}],"key":null,"offset":7,"partition":2,"timestamp":5,"value":{"base64":"dhv/"}}"#;
        for (fields, style, expected) in [
            (&[][..], Style::Raw, &b"v\x1b\xff"[..]),
            (&[Partition, Offset, Epoch, Key], Style::Raw, b"Partition:2\tOffset:7\tEpoch:3\tnull\tv\x1b\xff"),
            (&[Timestamp, Headers], Style::Escaped, "CreateTime:5\th:é\tv\\u{1b}\\xff".as_bytes()),
            (&[], Style::Json, json.as_bytes()),
        ] {
            let mut line = Vec::new();
            Record { message: &message, epoch: Some(LeaderEpoch(3)) }.write(&mut line, fields, style).unwrap();
            assert_eq!(line, [expected, b"\n"].concat(), "{}", line.escape_ascii());
        }
    }
}
