//! Sizes, durations and times as people write them, such as `10MiB` and `90d`.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use raftsman_ids::Timestamp;

/// Reads a size. `MB` is a million bytes, and `MiB` is 2^20.
pub fn bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| format!("{text:?} is no size, such as 500000, 10MB or 1GiB"))
}

/// Reads a time: RFC 3339, or an age such as `15m`. With no zone it is UTC, and a date alone is its midnight.
/// Nothing is earlier than 1970, since Kafka gives negative timestamps other meanings.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let millis = date_time(text).or_else(|| Some(Timestamp::now().0 - millis(text)?));
    millis.map(|millis| Timestamp(millis.max(0))).ok_or_else(|| {
        "expected an age such as 15m, or a time such as 2026-01-31, 2026-01-31T09:30:00 or 2026-01-31T09:30:00+01:00"
            .into()
    })
}

fn date_time(text: &str) -> Option<i64> {
    let text = text.replacen(' ', "T", 1).to_ascii_uppercase();
    let zoned = DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z").map(|time| time.naive_utc());
    let time = zoned
        .or_else(|_| text.parse::<NaiveDateTime>())
        .or_else(|_| text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN)));
    time.ok().map(|time| time.and_utc().timestamp_millis())
}

/// Reads a duration that has units, in either case but for a lone `M`, which may be meant as minutes or as months.
fn millis(text: &str) -> Option<i64> {
    let is_ambiguous = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    let span = humantime::parse_duration(&text.to_lowercase()).ok().filter(|_| !is_ambiguous)?;
    span.as_millis().try_into().ok().filter(|_| text.ends_with(char::is_alphabetic))
}

/// Writes a setting's value in the unit that its name gives, if it came with a unit of its own. Any other value is left
/// for the cluster to judge.
pub fn in_unit_of(key: &str, value: &str) -> String {
    let (key, text) = (key.to_ascii_lowercase(), value.trim());
    let converted = match key.rsplit('.').next() {
        _ if !text.ends_with(char::is_alphabetic) => None,
        Some("ms") => millis(text).map(|millis| millis.to_string()),
        Some("bytes" | "rate") => bytes(text).ok().map(|size| size.to_string()),
        _ => None,
    };
    converted.unwrap_or_else(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_utc_unless_it_names_a_zone() {
        for text in [
            "1970-01-02",
            "1970-01-02T00:00:00.000",
            "1970-01-02 00:00:00Z",
            "1970-01-02t00:00:00z",
            "1970-01-02T01:00:00+01:00",
            "1970-01-01T22:00:00-02",
        ] {
            assert_eq!(time(text), Ok(Timestamp(86_400_000)), "{text}");
        }
        for text in ["", "0", "15", "15M", "02/01/1970", "1970-02-30", "yesterday"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_age_counts_back_from_now_as_far_as_1970() {
        let (before, then, after) = (Timestamp::now(), time("1H 30m").unwrap(), Timestamp::now());
        assert!((before.0..=after.0).contains(&(then.0 + 5_400_000)));
        assert_eq!(time("1000years"), Ok(Timestamp(0)));
    }

    #[test]
    fn a_value_is_converted_only_where_its_setting_has_that_kind_of_unit() {
        for (key, value, expected) in [
            ("log.retention.ms", "90d", "7776000000"),
            ("log.retention.ms", "-1", "-1"),
            ("log.retention.ms", "1GiB", "1GiB"),
            ("Log.Segment.Bytes", " 1 GiB ", "1073741824"),
            ("leader.replication.throttled.rate", "1.5MB", "1500000"),
            ("log.retention.hours", "2d", "2d"),
        ] {
            assert_eq!(in_unit_of(key, value), expected);
        }
    }
}
