//! One line of input as a record.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::builder::NonEmptyStringValueParser;
use raftsman_ids::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{arguments, units};

/// The flags that say what the records hold.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// How to read standard input
    #[arg(short, long, value_name = "FORMAT", default_value = "text", conflicts_with = "count")]
    pub(super) input: Format,
    /// Split each line at the first S, into a key and a value
    #[arg(short, long, value_name = "S", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "count")]
    key_separator: Option<String>,
    /// Give every record this key
    #[arg(long, value_name = "K", conflicts_with = "key_separator")]
    key: Option<String>,
    /// Write null for a key, value or header that is exactly S, which may be empty. A null value is a tombstone
    #[arg(long, value_name = "S")]
    null_marker: Option<String>,
    /// Add a header to every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = arguments::key_value)]
    header: Vec<(String, String)>,
    /// Give every record this time, such as 2026-01-31T09:30:00Z, or an age such as 15m [default: now]
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    timestamp: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Each line is a record
    Text,
    /// Each line is an object such as `consume --output json` prints
    Json,
    /// All of it is one record's value, byte for byte
    Binary,
}

/// A key, a value or a header's value.
type Nullable = Option<Vec<u8>>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Record {
    pub(super) key: Nullable,
    pub(super) value: Nullable,
    pub(super) headers: Vec<(String, Nullable)>,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) partition: Option<i32>,
}

/// A line of `--input json`. Where a record was in its former log has no bearing on its new one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonRecord {
    value: Value,
    #[serde(default)]
    key: Value,
    headers: Option<Vec<JsonHeader>>,
    #[serde(default)]
    timestamp: Value,
    partition: Option<i32>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "epoch")]
    _epoch: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a header such as {"key":"name","value":"text"}"#)]
struct JsonHeader {
    key: Value,
    value: Value,
}

impl Args {
    /// Refuses flags that the format would ignore.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let splits = self.key_separator.is_some();
        anyhow::ensure!(self.input == Format::Text || !splits, "--key-separator is only for --input text");
        anyhow::ensure!(
            self.input != Format::Json || self.null_marker.is_none(),
            "JSON has null, and no --null-marker"
        );
        Ok(())
    }

    /// Whether a line holds no record. Plain text has no such line, since an empty one is an empty value.
    pub(super) fn skips(&self, line: &[u8]) -> bool {
        let is_blank = line.trim_ascii().is_empty();
        match &self.key_separator {
            Some(separator) => is_blank && split(line, separator).is_none(),
            None => is_blank && self.input == Format::Json,
        }
    }

    pub(super) fn record(&self, line: Vec<u8>) -> Result<Record, String> {
        let mut record = match (self.input, &self.key_separator) {
            (Format::Json, _) => from_json(&line)?,
            (_, None) => Record { value: self.unless_null(line), ..Record::default() },
            (_, Some(separator)) => {
                let (key, value) = split(&line, separator).ok_or("the line has no key separator")?;
                Record { key: self.unless_null(key), value: self.unless_null(value), ..Record::default() }
            }
        };
        if let Some(key) = &self.key {
            record.key = self.unless_null(key.as_str());
        }
        record.headers.extend(self.header.iter().map(|(name, value)| (name.clone(), self.unless_null(value.as_str()))));
        record.timestamp = self.timestamp.or(record.timestamp);
        Ok(record)
    }

    fn unless_null(&self, bytes: impl Into<Vec<u8>>) -> Nullable {
        Some(bytes.into()).filter(|bytes| self.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != bytes))
    }
}

fn split<'a>(line: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = line.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((&line[..at], &line[at + separator.len()..]))
}

fn from_json(line: &[u8]) -> Result<Record, String> {
    // serde would take an array for the fields in their order.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected one JSON object on each line, such as {"key":"k","value":"v"}"#.into());
    }
    let JsonRecord { value, key, headers, timestamp, partition, .. } =
        serde_json::from_slice(line).map_err(|error| {
            // The parser counts from this line, whose number is given already.
            let cause = error.to_string().replace(&format!(" at line 1 column {}", error.column()), "");
            if error.is_data() { cause } else { format!("not one whole JSON object: {cause}") }
        })?;
    if partition.is_some_and(|partition| partition < 0) {
        return Err("the partition is negative".into());
    }
    let header = |JsonHeader { key, value }| match key {
        Value::String(name) => Ok((name, bytes("a header's value", value)?)),
        _ => Err("a header's name must be a string, since only UTF-8 can be written there".into()),
    };
    Ok(Record {
        key: bytes("the key", key)?,
        value: bytes("the value", value)?,
        headers: headers.into_iter().flatten().map(header).collect::<Result<_, String>>()?,
        timestamp: time(timestamp)?,
        partition,
    })
}

/// Undoes [`crate::output::json_bytes`]. Other JSON is refused, since its bytes would not come back as they were written.
fn bytes(what: &str, json: Value) -> Result<Nullable, String> {
    match json {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.into_bytes())),
        other => match other.as_object().filter(|fields| fields.len() == 1).and_then(|one| one.get("base64")?.as_str())
        {
            Some(encoded) => STANDARD.decode(encoded).map(Some).map_err(|_| format!("{what} is not valid base64")),
            None => Err(format!(
                r#"{what} must be a string, null or {{"base64":"..."}}; put JSON or a number in a string, as jq's tojson does"#
            )),
        },
    }
}

fn time(json: Value) -> Result<Option<Timestamp>, String> {
    match (json.as_str(), json.as_i64()) {
        // Kafka writes "no timestamp" as -1.
        _ if json.is_null() || json == -1 => Ok(None),
        (_, Some(millis @ 0..)) => Ok(Some(Timestamp(millis))),
        (Some(text), _) => units::time(text).map(Some).map_err(|why| format!("invalid timestamp: {why}")),
        _ => Err("the timestamp must be milliseconds since 1970, a time in a string, or null".into()),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Args as _, Command, FromArgMatches};

    use super::*;

    fn args(flags: &str) -> Args {
        let command = Args::augment_args(Command::default().no_binary_name(true).arg(Arg::new("count").long("count")));
        Args::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap()
    }

    fn some(text: &str) -> Nullable {
        Some(text.into())
    }

    #[test]
    fn text_splits_at_its_first_separator_and_has_null_only_by_a_marker() {
        for (flags, line, key, value) in [
            ("", "k:v", None, some("k:v")),
            ("-k ::", "k::v::w", some("k"), some("v::w")),
            ("-k :", ":", some(""), some("")),
            ("-k : --null-marker=", "k:", some("k"), None),
            ("-k : --null-marker NULL", "NULL:NULL ", None, some("NULL ")),
            ("--key k --null-marker NULL", "NULL", some("k"), None),
        ] {
            assert_eq!(args(flags).record(line.into()), Ok(Record { key, value, ..Record::default() }), "{flags}");
        }
    }

    #[test]
    fn a_blank_line_is_skipped_unless_it_can_be_a_record() {
        assert!(args("-k :").skips(b" \t") && args("-i json").skips(b""));
        let tabs = Args { key_separator: Some("\t".into()), ..args("") };
        assert!(!args("").skips(b"") && !tabs.skips(b"\t"));
    }

    #[test]
    fn flags_add_to_a_json_record_and_beat_it() {
        let line = r#"{"epoch":3,"headers":[{"key":"h","value":null},{"key":"h","value":{"base64":"/w=="}}],"key":"k","offset":7,"partition":2,"timestamp":5,"value":null}"#;
        let headers = vec![("h".into(), None), ("h".into(), Some(vec![0xff]))];
        let mut expected =
            Record { key: some("k"), value: None, headers, timestamp: Some(Timestamp(5)), partition: Some(2) };
        assert_eq!(args("-i json").record(line.into()).as_ref(), Ok(&expected));

        expected.headers.push(("a".into(), some("b=c")));
        (expected.key, expected.timestamp) = (some("other"), Some(Timestamp(1000)));
        assert_eq!(
            args("-i json -H a=b=c --key other --timestamp 1970-01-01T00:00:01Z").record(line.into()),
            Ok(expected)
        );
    }

    #[test]
    fn bad_json_is_refused_with_its_cause() {
        for (line, cause) in [
            (r#"["v"]"#, "one JSON object on each line"),
            (r#"{"value":"v""#, "not one whole JSON object"),
            (r#"{"key":"k"}"#, "missing field `value`"),
            (r#"{"value":"v","kye":"k"}"#, "unknown field `kye`"),
            (r#"{"value":"v","value":"w"}"#, "duplicate field"),
            (r#"{"value":{"id":1}}"#, "put JSON or a number in a string"),
            (r#"{"value":"v","key":7}"#, "the key must be a string"),
            (r#"{"value":"v","headers":[{"key":{"base64":"/w=="},"value":null}]}"#, "only UTF-8"),
            (r#"{"value":{"base64":"?"}}"#, "not valid base64"),
            (r#"{"value":"v","timestamp":1.5}"#, "milliseconds"),
            (r#"{"value":"v","partition":-1}"#, "negative"),
        ] {
            let error = from_json(line.as_bytes()).unwrap_err();
            assert!(error.contains(cause) && !error.contains("line 1"), "{line}: {error}");
        }
    }
}
