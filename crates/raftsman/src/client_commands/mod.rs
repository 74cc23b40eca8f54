//! The commands that speak the Kafka protocol. They are the only users of librdkafka, and so of OpenSSL.

pub(crate) mod bench;
pub(crate) mod consume;
mod interrupt;
mod kafka_client;
pub(crate) mod produce;

/// Parses `--rate`, in records a second.
fn rate(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
        .ok_or_else(|| "expected records a second, above 0".into())
}
