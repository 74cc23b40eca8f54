//! Sizes and durations as people write them, such as `10MiB` and `90d`.

/// Reads a size. `MB` is a million bytes, and `MiB` is 2^20.
pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| format!("{text:?} is no size, such as 500000, 10MB or 1GiB"))
}

/// Writes a setting's value in the unit that its name gives, if it came with a unit of its own. Any other value is left
/// for the cluster to judge.
pub(crate) fn in_unit_of(key: &str, value: &str) -> String {
    let (key, text) = (key.to_ascii_lowercase(), value.trim());
    let converted = match key.rsplit('.').next() {
        _ if !text.ends_with(char::is_alphabetic) => None,
        Some("ms") => humantime::parse_duration(text).ok().map(|span| span.as_millis().to_string()),
        Some("bytes" | "rate") => bytes(text).ok().map(|size| size.to_string()),
        _ => None,
    };
    converted.unwrap_or_else(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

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
