//! Sizes, durations and times as people write them, such as `10MiB` and `90d`.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use raftsman_ids::Timestamp;

/// Reads a size. `MB` is a million bytes, and `MiB` is 2^20.
pub fn bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| format!("{text:?} is no size, such as 500000, 10MB or 1GiB"))
}

/// Reads bytes a second: a size, with `/s` or without.
pub fn byte_rate(text: &str) -> Result<i64, String> {
    let text = text.trim();
    bytes(text.strip_suffix("/s").unwrap_or(text))?.try_into().map_err(|_| format!("{text:?} is too large"))
}

/// Reads a `--throttle`. The API would take 0 for no limit.
pub fn throttle(text: &str) -> Result<i64, String> {
    Some(byte_rate(text)?).filter(|rate| *rate > 0).ok_or_else(|| "expected at least 1 byte a second".into())
}

/// Reads a time: RFC 3339, milliseconds since 1970, `now`, or an age such as `15m`. With no zone it is UTC, and a date alone is its midnight.
/// Nothing is earlier than 1970, since Kafka gives negative timestamps other meanings.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let age = || if text.eq_ignore_ascii_case("now") { Some(0) } else { millis(text) };
    // A shorter number may be meant as seconds, or as an age.
    let printed = || text.parse().ok().filter(|millis| (10_i64.pow(11)..10_i64.pow(14)).contains(millis));
    let millis = date_time(text).or_else(printed).or_else(|| Some(Timestamp::now().0 - age()?));
    millis.map(|millis| Timestamp(millis.max(0))).ok_or_else(|| {
        "expected an age such as 15m, or a time such as 2026-01-31, 2026-01-31T09:30:00 or 2026-01-31T09:30:00+01:00"
            .into()
    })
}

fn date_time(text: &str) -> Option<i64> {
    let text = text.replacen(' ', "T", 1).to_ascii_uppercase();
    let in_form = |form: &str| {
        let zoned = DateTime::parse_from_str(&text, &format!("{form}%#z")).map(|time| time.naive_utc());
        zoned.or_else(|_| NaiveDateTime::parse_from_str(&text, form)).ok()
    };
    let midnight = || text.parse::<NaiveDate>().ok().map(|date| date.and_time(NaiveTime::MIN));
    ["%FT%T%.f", "%FT%R"].into_iter().find_map(in_form).or_else(midnight).map(|time| time.and_utc().timestamp_millis())
}

/// Reads a duration of whole milliseconds. Its units may be in either case but for a lone `M`, which may be meant as minutes or as months.
fn millis(text: &str) -> Option<i64> {
    let is_ambiguous = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    let span = humantime::parse_duration(&text.to_lowercase()).ok().filter(|_| !is_ambiguous)?;
    let is_whole = span.subsec_nanos() % 1_000_000 == 0;
    span.as_millis().try_into().ok().filter(|_| is_whole && text.ends_with(char::is_alphabetic))
}

/// Writes a setting's value in the unit that its name gives, if it came with a unit of its own. Any other value is left
/// for the cluster to judge.
pub fn in_unit_of(key: &str, value: &str) -> String {
    let text = value.trim();
    let converted = match Measure::of(key).filter(|_| text.ends_with(char::is_alphabetic)) {
        Some(Measure::Millis) => millis(text).map(|millis| millis.to_string()),
        Some(Measure::Bytes) => bytes(text).ok().map(|size| size.to_string()),
        Some(Measure::ByteRate) => byte_rate(text).ok().map(|rate| rate.to_string()),
        None => None,
    };
    converted.unwrap_or_else(|| value.to_owned())
}

/// Undoes [`in_unit_of`], with the largest unit that is exact, if any is.
pub fn with_unit(key: &str, value: &str) -> Option<String> {
    let units: &[(&str, i64)] = match Measure::of(key)? {
        Measure::Millis => &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)],
        Measure::Bytes | Measure::ByteRate => &[
            ("TiB", 1 << 40),
            ("TB", 1_000_000_000_000),
            ("GiB", 1 << 30),
            ("GB", 1_000_000_000),
            ("MiB", 1 << 20),
            ("MB", 1_000_000),
            ("KiB", 1 << 10),
        ],
    };
    let number = value.parse::<i64>().ok().filter(|number| *number > 0)?;
    units.iter().find(|(_, size)| number % size == 0).map(|(unit, size)| format!("{}{unit}", number / size))
}

/// What the value of a setting or a quota counts.
#[derive(Clone, Copy)]
pub enum Measure {
    Millis,
    Bytes,
    ByteRate,
}

impl Measure {
    pub fn of(key: &str) -> Option<Self> {
        let key = key.to_ascii_lowercase();
        let endings = [
            (".ms", Self::Millis),
            (".bytes", Self::Bytes),
            (".buffer.size", Self::Bytes),
            (".throttled.rate", Self::ByteRate),
            ("_byte_rate", Self::ByteRate),
        ];
        endings.into_iter().find(|(ending, _)| key.ends_with(ending)).map(|(_, measure)| measure)
    }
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
            "1970-01-02 00:00",
            "1970-01-02T01:00+01:00",
        ] {
            assert_eq!(time(text), Ok(Timestamp(86_400_000)), "{text}");
        }
        assert_eq!(time("1799076202414"), Ok(Timestamp(1_799_076_202_414)));
        for text in ["", "0", "1799076202", "15", "15M", "02/01/1970", "1970-02-30", "yesterday"] {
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
            ("retention.ms", "1M", "1M"),
            ("retention.ms", "500us", "500us"),
            ("log.cleaner.dedupe.buffer.size", "1mib", "1048576"),
        ] {
            assert_eq!(in_unit_of(key, value), expected);
        }
    }

    #[test]
    fn a_value_is_shown_with_a_unit_only_if_that_is_exact() {
        for (key, value, expected) in [
            ("retention.ms", "7776000000", Some("90d")),
            ("retention.ms", "90000", Some("90s")),
            ("retention.ms", "9223372036854775000", Some("9223372036854775s")),
            ("retention.ms", "1500", None),
            ("retention.ms", "0", None),
            ("segment.bytes", "1073741824", Some("1GiB")),
            ("producer_byte_rate", "5000000", Some("5MB")),
            ("connection_creation_rate", "1024", None),
        ] {
            assert_eq!(with_unit(key, value).as_deref(), expected);
            assert_eq!(in_unit_of(key, expected.unwrap_or(value)), value);
        }
    }
}
