//! The values of `share.auto.offset.reset`.

use std::time::Duration;

const BY_DURATION: &str = "by_duration:";
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Where a share group starts in a partition that is new to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// At the first record that is no older than this. Its milliseconds fit an `i64`.
    ByDuration(Duration),
}

impl OffsetReset {
    /// The value in its one spelling, if it is valid.
    pub(super) fn normalize(value: &str) -> Option<String> {
        let lower = value.to_ascii_lowercase();
        let spelled = match lower.strip_prefix(BY_DURATION) {
            Some(duration) => format!("{BY_DURATION}{}", duration.to_ascii_uppercase()),
            None => lower,
        };
        Self::parse(&spelled).map(|_| spelled)
    }

    /// Reads a value that is in its one spelling.
    pub(super) fn parse(value: &str) -> Option<Self> {
        match value {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => iso_duration(value.strip_prefix(BY_DURATION)?).map(Self::ByDuration),
        }
    }
}

/// Reads `PnDTnHnMn.nS` as Java does: any part may be left out or have a sign, and only seconds have a fraction.
fn iso_duration(text: &str) -> Option<Duration> {
    let (sign, text) = split_sign(text);
    let text = text.strip_prefix('P').filter(|parts| !parts.is_empty() && !parts.ends_with('T'))?;
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let nanos = sum_of_parts(date, &[('D', 86_400)])? + sum_of_parts(time, &[('H', 3600), ('M', 60), ('S', 1)])?;
    let nanos = u128::try_from(sign * nanos).ok().filter(|nanos| i64::try_from(nanos / 1_000_000).is_ok())?;
    let per_second = NANOS_PER_SECOND.unsigned_abs();
    Some(Duration::new((nanos / per_second).try_into().ok()?, (nanos % per_second).try_into().ok()?))
}

/// The nanoseconds in a run of numbers. `units` has the letters that may follow them, in order, with their seconds.
fn sum_of_parts(mut text: &str, units: &[(char, i128)]) -> Option<i128> {
    let mut sum = 0;
    for &(letter, seconds) in units {
        let Some((number, rest)) = text.split_once(letter) else { continue };
        let (sign, number) = split_sign(number);
        let (whole, fraction) = number.split_once(['.', ',']).filter(|_| letter == 'S').unwrap_or((number, ""));
        if fraction.len() > 9 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let (whole, fraction): (i64, i128) = (whole.parse().ok()?, format!("{fraction:0<9}").parse().ok()?);
        sum += sign * (i128::from(whole) * seconds * NANOS_PER_SECOND + fraction);
        text = rest;
    }
    text.is_empty().then_some(sum)
}

fn split_sign(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_java_reads_them() {
        for (text, millis) in [
            ("PT0S", 0),
            ("P2D", 172_800_000),
            ("P1DT1H1M1.5S", 90_061_500),
            ("PT1,25S", 1250),
            ("PT1H-30M", 1_800_000),
            ("-PT-6M", 360_000),
        ] {
            assert_eq!(iso_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        let malformed =
            ["", "P", "PT", "P1DT", "1H", "P1H", "P1M", "P1W", "PT1M1H", "PT1H1H", "PT1.5H", "PTS", "PT.5S"];
        let out_of_range = ["-PT1S", "PT-1S", "PT0.1234567890S", "P9223372036854775807D", "PT99999999999999999999S"];
        for text in malformed.into_iter().chain(out_of_range) {
            assert_eq!(iso_duration(text), None, "{text}");
        }
    }
}
