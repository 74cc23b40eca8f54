//! Numbers, times and bytes as people read them. A negative figure is one that is not known.

use chrono::DateTime;
use raftsman_ids::Timestamp;

const UNKNOWN: &str = "–";

/// Formats a number as in `1,234,567`.
pub(crate) fn count(number: impl TryInto<u64>) -> String {
    let Ok(digits) = number.try_into().map(|number| number.to_string()) else { return UNKNOWN.into() };
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Formats a number of things, as in `1 partition` or `2,000 partitions`.
pub(crate) fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Formats node ids as in `1, 2, 3`.
pub(crate) fn listed(nodes: &[i32]) -> String {
    Vec::from_iter(nodes.iter().map(i32::to_string)).join(", ")
}

/// Formats a number as in `1.2M`.
pub(crate) fn rounded(number: u64) -> String {
    scaled(number, ["", "k", "M", "G", "T"])
}

/// Formats a size as in `1.2 MB`.
pub(crate) fn bytes(number: impl TryInto<u64>) -> String {
    number.try_into().map_or(UNKNOWN.into(), |number| scaled(number, [" B", " kB", " MB", " GB", " TB"]))
}

fn scaled(number: u64, units: [&str; 5]) -> String {
    let power = (number.max(1).ilog10() as usize / 3).min(units.len() - 1);
    let value = number as f64 / 1000_f64.powi(power as i32);
    let digits = format!("{value:.*}", usize::from(value < 100.0));
    format!("{}{}", digits.trim_end_matches(".0"), units[power])
}

/// Formats a duration as in `12 s`, `3 min` or `5 h`.
pub(crate) fn span(millis: i64) -> String {
    match millis / 1000 {
        _ if millis < 0 => UNKNOWN.into(),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub(crate) fn ago(time: Timestamp) -> String {
    span(Timestamp::now().since(time).as_millis() as i64) + " ago"
}

pub(crate) fn utc(time: Timestamp) -> String {
    let time = DateTime::from_timestamp_millis(time.0).filter(|_| time.0 >= 0);
    time.map_or(UNKNOWN.into(), |time| time.format("%F %T%.3f").to_string())
}

/// Escapes the characters that would be invisible, or would reorder the text around them.
pub(crate) fn visible(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_the_unknown_is_no_number() {
        assert_eq!([count(0), count(1000), count(12_345_678), count(-1)], ["0", "1,000", "12,345,678", "–"]);
        assert_eq!([bytes(0), bytes(10), bytes(1500), bytes(250_000_000)], ["0 B", "10 B", "1.5 kB", "250 MB"]);
        assert_eq!([span(-1), span(0), span(119_999), span(7_200_000)], ["–", "0 s", "119 s", "2 h"]);
        assert_eq!([utc(Timestamp(1)), utc(Timestamp(i64::MAX))], ["1970-01-01 00:00:00.001", "–"]);
        assert_eq!(visible("é\n\u{202e}"), "é\\n\\u{202e}");
    }
}
