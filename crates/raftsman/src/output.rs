//! Results go to stdout, as text or JSON. Everything else goes to stderr. Neither panics when its reader has left.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use comfy_table::{Table, presets};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::{Value, json};

/// The `--output` flag.
#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
pub(crate) struct Output {
    /// How to print results
    #[arg(short, long, global = true, env = "RAFTSMAN_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

impl Output {
    pub(crate) fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// Prints a command's whole result.
    pub(crate) fn result<T: Serialize>(self, result: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        print(&if self.is_json() { serde_json::to_string_pretty(result)? } else { printable(&text(result)) })
    }
}

/// The reader of stdout has left, as `head` does. It ends a stream, and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct Closed;

/// Explains a failed write to stdout.
pub(crate) fn write_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

pub(crate) fn unless_closed(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    outcome.or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

/// Prints text whose loss, if nobody reads it, changes nothing about the command's outcome.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    unless_closed(writeln!(io::stdout(), "{text}").map_err(write_error))
}

/// Says something on stderr. If that fails, there is nowhere left to say so.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Escapes the characters that a terminal would obey, but for tabs and line ends.
pub(crate) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || c.is_control() && !matches!(c, '\n' | '\t') {
            escaped.extend(c.escape_default())
        } else {
            escaped.push(c)
        }
    }
    escaped
}

/// A key or value as a JSON string, or as `{"base64": ...}` if it is not UTF-8.
pub(crate) fn json_bytes(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
}

/// Aligned columns with no borders, as Kafka's tools print them. An empty cell shows `-`, so that `awk` can count.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    // Clients choose their own names, which must not start a row of their own.
    let cell = |text: String| if text.is_empty() { "-".into() } else { printable(&text).replace('\n', "\\n") };
    table.add_rows(rows.into_iter().map(|row| row.map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A list, as in `3,2,1`.
pub(crate) fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A count with its noun, as in `1 record` and `2 records`.
pub(crate) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A size, as in `1.50 MiB`.
pub(crate) fn byte_size(bytes: impl TryInto<u64>) -> String {
    bytes.try_into().map_or("unknown".into(), |bytes| HumanBytes(bytes).to_string())
}

/// A duration in its two largest units, as in `1m20s` and `3h05m`. It is one word, so that `awk` can count.
pub(crate) fn span(span: Duration) -> String {
    let seconds = span.as_secs();
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (0, hours, minutes, _) => format!("{hours}h{minutes:02}m"),
        (days, hours, ..) => format!("{days}d{hours:02}h"),
    }
}

/// Milliseconds as a [`span`], or `absent` for a negative number, which is how the API writes "not known".
pub(crate) fn span_or(millis: i64, absent: &str) -> String {
    millis.try_into().map_or(absent.into(), |millis| span(Duration::from_millis(millis)))
}

/// A number, or `absent` for a negative one, which is how the protocols write "no node" and "no offset".
pub(crate) fn or_else(number: impl Into<i64>, absent: &str) -> String {
    let number = number.into();
    if number < 0 { absent.into() } else { number.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_none_is_blank() {
        let rows = [["orders".into(), String::new()], ["t".into(), "12".into()]];
        assert_eq!(table(["NAME", "LAG"], rows), "NAME    LAG\norders  -\nt       12");
    }

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(printable("é\u{1b}[2J\r\tb\n\u{202e}"), "é\\u{1b}[2J\\r\tb\n\\u{202e}");
    }
}
