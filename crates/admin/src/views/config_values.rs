//! The values of configs, with their units.

use raftsman_units::Measure;

use crate::figures::{count, counted, visible};

const DURATIONS: [(u64, &str); 5] =
    [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second"), (1, "millisecond")];
const SIZES: [(u64, &str); 4] = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
const DECIMAL_SIZES: [(u64, &str); 3] = [(1_000_000_000_000, "TB"), (1_000_000_000, "GB"), (1_000_000, "MB")];

/// A value as a person would say it, such as `7 days`.
pub(crate) fn in_words(key: &str, value: &str) -> String {
    let unit = key.rsplit('.').next().unwrap_or_default();
    match value.parse::<i64>() {
        _ if value.is_empty() => "none".into(),
        Ok(i64::MAX) => "no limit".into(),
        Ok(-1) if key.contains("retention") => "no limit".into(),
        Ok(-2) if key.contains("local.retention") => format!("as retention.{unit}"),
        Ok(number @ 0..) => match (Measure::of(key), unit, number.unsigned_abs()) {
            (Some(Measure::Millis), _, millis) => duration(millis),
            (Some(Measure::Bytes), _, bytes) => size(bytes),
            (Some(Measure::ByteRate), _, rate) => size(rate) + "/s",
            (None, "seconds", seconds) => duration(seconds.saturating_mul(1000)),
            (None, "minutes", minutes) => duration(minutes.saturating_mul(60_000)),
            (None, "hours", hours) => duration(hours.saturating_mul(3_600_000)),
            _ => value.into(),
        },
        _ => visible(value),
    }
}

/// A value for a form's field: in words if those are read back as the same value.
pub(crate) fn editable(key: &str, value: &str) -> String {
    let words = in_words(key, value);
    if raftsman_units::in_unit_of(key, &words) == value { words } else { value.into() }
}

fn duration(millis: u64) -> String {
    match DURATIONS.iter().find(|(length, _)| millis.is_multiple_of(*length)) {
        Some((length, unit)) if millis > 0 && *length > 1 => counted(millis / length, unit),
        _ => format!("{} ms", count(millis)),
    }
}

fn size(bytes: u64) -> String {
    let exact = SIZES.iter().chain(&DECIMAL_SIZES).filter(|(length, _)| bytes.is_multiple_of(*length)).max();
    match (exact, SIZES.iter().find(|(length, _)| bytes >= *length)) {
        (_, None) => counted(bytes, "byte"),
        (Some((length, unit)), _) => format!("{} {unit}", count(bytes / length)),
        (None, Some((length, unit))) => format!("about {:.1} {unit}", bytes as f64 / *length as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_its_unit_and_a_field_reads_back_as_it_was() {
        for (key, value, words, typed) in [
            ("retention.ms", "604800000", "7 days", "7 days"),
            ("retention.ms", "9000000", "150 minutes", "150 minutes"),
            ("retention.ms", "1500", "1,500 ms", "1500"),
            ("retention.ms", "-1", "no limit", "-1"),
            ("flush.ms", "0", "0 ms", "0 ms"),
            ("local.retention.bytes", "-2", "as retention.bytes", "-2"),
            ("segment.bytes", "1073741824", "1 GiB", "1 GiB"),
            ("retention.bytes", "5000000000", "5 GB", "5 GB"),
            ("max.message.bytes", "1048588", "about 1.0 MiB", "1048588"),
            ("offsets.retention.minutes", "10080", "7 days", "10080"),
            ("min.insync.replicas", "2", "2", "2"),
        ] {
            assert_eq!((&*in_words(key, value), &*editable(key, value)), (words, typed));
        }
    }
}
