//! The delivery report of each record, and their summary.

use std::error::Error;
use std::fmt;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};
use serde::Serialize;

use super::ProducerErrors;
use super::failures::Failures;
use crate::client_commands::interrupt::Interrupt;
use crate::client_commands::kafka_client::token;
use crate::output::{self, Output, counted, or_else};

pub(super) struct Deliveries {
    /// How to print each record's receipt, if at all.
    receipts: Option<Output>,
    /// Raised when receipts can no longer be printed.
    interrupt: Interrupt,
    errors: ProducerErrors,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    begun: u64,
    summary: Summary,
    print_error: Option<anyhow::Error>,
}

/// What travels with a record through librdkafka.
pub(super) struct Sent {
    /// The number of the record's line, from 1.
    number: u64,
    at: Instant,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Receipt<'a> {
    Acknowledged { record: u64, partition: i32, offset: i64, wait_ms: u128 },
    Failed { record: u64, error: &'a str },
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Summary {
    acknowledged: u64,
    failed: u64,
    elapsed_ms: u128,
    /// The longest time from handing a record over to its acknowledgement. In a failover drill, this is the outage.
    longest_wait_ms: u128,
    failures: Failures,
}

impl Deliveries {
    pub(super) fn new(receipts: Option<Output>, interrupt: Interrupt, errors: ProducerErrors) -> Self {
        Self { receipts, interrupt, errors, tally: Mutex::default() }
    }

    /// Counts the record of a line, which is outstanding until it is delivered or `failed`.
    pub(super) fn begin(&self, number: u64) -> Box<Sent> {
        self.tally().begun += 1;
        Box::new(Sent { number, at: Instant::now() })
    }

    /// Forgets the record last begun, which was never handed over.
    pub(super) fn withdraw_last(&self) {
        self.tally().begun -= 1;
    }

    pub(super) fn failed(&self, sent: &Sent, cause: String) {
        self.print(&Receipt::Failed { record: sent.number, error: &cause });
        let summary = &mut self.tally().summary;
        if summary.failures.add(sent.number, &cause) && self.receipts.is_none() {
            output::warn(format_args!("line {} failed: {cause}", sent.number));
        }
        summary.failed += 1;
    }

    fn acknowledged(&self, sent: &Sent, partition: i32, offset: i64) {
        let wait_ms = sent.at.elapsed().as_millis();
        // With acks=0 there is no offset, and librdkafka has a negative number of its own for that.
        self.print(&Receipt::Acknowledged { record: sent.number, partition, offset: offset.max(-1), wait_ms });
        let summary = &mut self.tally().summary;
        summary.acknowledged += 1;
        summary.longest_wait_ms = summary.longest_wait_ms.max(wait_ms);
    }

    pub(super) fn any_outstanding(&self) -> bool {
        let tally = self.tally();
        tally.begun > tally.summary.acknowledged + tally.summary.failed
    }

    pub(super) fn summary(&self, elapsed: Duration) -> Summary {
        Summary { elapsed_ms: elapsed.as_millis(), ..self.tally().summary.clone() }
    }

    /// Fails if a receipt that somebody wanted was lost.
    pub(super) fn printing(&self) -> anyhow::Result<()> {
        output::unless_closed(self.tally().print_error.take().map_or(Ok(()), Err))
    }

    fn print(&self, receipt: &Receipt) {
        let Some(format) = self.receipts else { return };
        let write = |text| writeln!(io::stdout(), "{text}").map_err(output::write_error);
        if let Err(error) = line(format, receipt).and_then(write) {
            self.tally().print_error = Some(error);
            self.interrupt.raise();
        }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no holder panics")
    }
}

/// Renders a receipt or the summary, on one line.
pub(super) fn line(format: Output, item: &(impl Serialize + fmt::Display)) -> anyhow::Result<String> {
    Ok(if format.is_json() { serde_json::to_string(item)? } else { item.to_string() })
}

impl ClientContext for Deliveries {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, source: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        token::current(source)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.error(error, reason);
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.errors.log(level, facility, message);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<Sent>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Sent>) {
        match result {
            Ok(record) => self.acknowledged(&sent, record.partition(), record.offset()),
            Err((error, _)) => self.failed(&sent, self.errors.explain(error, sent.at)),
        }
    }
}

impl Summary {
    /// Fails if any record did.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let Self { acknowledged, failed, failures, .. } = self;
        let verb = if *acknowledged == 1 { "was" } else { "were" };
        let outcome = format!("{} failed, and {acknowledged} {verb} written", counted(failed, "record"));
        anyhow::ensure!(*failed == 0, "{outcome}\n{}", failures.list());
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged, failed, elapsed_ms, longest_wait_ms, .. } = self;
        write!(f, "Acknowledged: {acknowledged}  Failed: {failed}  ")?;
        write!(f, "Elapsed: {elapsed_ms} ms  LongestWait: {longest_wait_ms} ms")
    }
}

impl fmt::Display for Receipt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Acknowledged { record, partition, offset, wait_ms } => {
                let offset = or_else(offset, "unknown");
                write!(f, "Record: {record}  Partition: {partition}  Offset: {offset}  Wait: {wait_ms} ms")
            }
            Self::Failed { record, error } => write!(f, "Record: {record}  Failed: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_accounts_for_every_record() {
        let deliveries = Deliveries::new(None, Interrupt::default(), ProducerErrors::default());
        let [slow, quick, lost] = [1, 2, 4].map(|line| deliveries.begin(line));
        deliveries.acknowledged(&Sent { at: slow.at - Duration::from_secs(2), ..*slow }, 0, 0);
        deliveries.acknowledged(&quick, 0, 1);
        assert!(deliveries.any_outstanding());
        deliveries.failed(&lost, "refused".into());
        assert!(!deliveries.any_outstanding());

        let summary = deliveries.summary(Duration::ZERO);
        assert_eq!(summary.check().unwrap_err().to_string(), "1 record failed, and 2 were written\n  line 4: refused");
        assert!(summary.longest_wait_ms >= 2000);
    }
}
