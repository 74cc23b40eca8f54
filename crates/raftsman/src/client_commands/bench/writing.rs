//! The benchmark's producer.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure};
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use super::payload::{self, Payloads};
use super::report::Meter;
use super::{Args, Clock, Run};
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_commands::kafka_client::Brokers;
use crate::client_commands::kafka_client::token;
use crate::client_commands::produce::{self, ProducerErrors, QUEUE_PAUSE};

/// The queue holds as much as that of Java's producer. librdkafka's own gigabyte would only add waiting.
const QUEUE_SIZE: (&str, &str) = ("queue.buffering.max.kbytes", "32768");
/// The length of the progress bar.
const STEPS: u64 = 1000;

pub(super) struct Writer {
    producer: ThreadedProducer<Acknowledgements>,
    payloads: Payloads,
}

#[derive(Default)]
pub(super) struct Written {
    /// How many records were acknowledged, those of the warm-up included.
    pub(super) acknowledged: u64,
    pub(super) meter: Meter,
    /// How many records failed for each cause.
    pub(super) failures: BTreeMap<String, u64>,
}

struct Acknowledgements {
    errors: ProducerErrors,
    /// The counts so far, and the clock once writing has begun.
    tally: Mutex<(Option<Clock>, Written)>,
}

impl Writer {
    pub(super) fn new(args: &Args, brokers: &Brokers) -> anyhow::Result<Self> {
        let defaults = [&produce::DEFAULTS[..], &[QUEUE_SIZE]].concat();
        let mut config = brokers.config(&defaults);
        if let Some(codec) = &args.compression {
            ensure!(config.get("compression.type").is_none(), "--compression and -X both name a codec");
            config.set("compression.type", codec);
        }
        let producer = produce::create(&config, |errors| Acknowledgements { errors, tally: Mutex::default() })?;
        Ok(Self { producer, payloads: Payloads::new(args.record_size as usize) })
    }

    pub(super) fn connect(
        &self,
        brokers: &Brokers,
        topic: &str,
        partitions: i32,
        interrupt: &Interrupt,
    ) -> anyhow::Result<()> {
        produce::connect(brokers, self.producer.client(), topic, Some(partitions - 1), interrupt).map(drop)
    }

    /// Returns once every record has been acknowledged or has failed.
    pub(super) fn write(mut self, run: &Run) -> anyhow::Result<Written> {
        self.producer.context().tally().0 = Some(run.clock);
        self.send_all(run)?;
        produce::drain(&self.producer, run.interrupt, || self.producer.in_flight_count() > 0);
        Ok(std::mem::take(&mut self.producer.context().tally().1))
    }

    fn send_all(&mut self, run: &Run) -> anyhow::Result<()> {
        let Run { args, clock, .. } = *run;
        let mut turns = (0..args.topic.partitions).cycle();
        let (mut measured, mut next_look) = (0, Duration::ZERO);
        run.progress.set_length(STEPS);
        for sent in 0u64.. {
            // On a schedule, a record that has to wait for room is late, and that counts in its latency. The schedule
            // starts again after the warm-up, however far behind it was.
            let (start, place) =
                if clock.now() < clock.warm_up { (Duration::ZERO, sent) } else { (clock.warm_up, measured) };
            let offset = |rate| Duration::try_from_secs_f64(place as f64 / rate).unwrap_or(Duration::MAX);
            let due = args.rate.map_or_else(|| clock.now(), |rate| start.saturating_add(offset(rate)));
            let done = share_done(args, due.max(clock.now()), measured);
            if done >= 1.0 || !wait_until(due, run) {
                break;
            }
            if clock.now() >= next_look {
                next_look = clock.now() + CHECK_INTERVAL;
                let written = &self.producer.context().tally().1;
                if !written.failures.is_empty() {
                    break;
                }
                run.progress.set_prefix(if due < clock.warm_up { "Warming up" } else { "Writing" });
                run.progress.set_position((done * STEPS as f64) as u64);
                run.progress.set_message(written.meter.summary(args.record_size));
            }
            let mut record = BaseRecord::to(run.topic).payload(self.payloads.next(due));
            record.partition = if args.round_robin { turns.next() } else { None };
            send(&self.producer, record, run.interrupt)?;
            measured += u64::from(due >= clock.warm_up);
        }
        Ok(())
    }
}

/// Queues a record, waiting for room.
fn send(
    producer: &ThreadedProducer<Acknowledgements>,
    mut record: BaseRecord<'_, (), [u8]>,
    interrupt: &Interrupt,
) -> anyhow::Result<()> {
    let mut was_empty = false;
    while let Err((error, unsent)) = producer.send(record) {
        if let Some((_, reason)) = producer.client().fatal_error() {
            bail!("the producer cannot go on: {reason}");
        }
        let is_full = error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
        ensure!(is_full, "cannot write a record: {}", produce::explain(&error));
        ensure!(!was_empty, "a record is larger than -X {}", QUEUE_SIZE.0);
        if interrupt.is_raised() {
            break;
        }
        thread::sleep(QUEUE_PAUSE);
        (record, was_empty) = (unsent, producer.in_flight_count() == 0);
    }
    Ok(())
}

/// How far the run is towards whichever of its ends is nearer.
fn share_done(args: &Args, time: Duration, measured: u64) -> f64 {
    let Some(elapsed) = time.checked_sub(args.warm_up) else { return 0.0 };
    let by_time = args.duration().map_or(0.0, |all| if elapsed < all { elapsed.div_duration_f64(all) } else { 1.0 });
    by_time.max(args.count.map_or(0.0, |count| measured as f64 / count as f64))
}

/// Sleeps until `due`. Returns false if an interrupt came first.
fn wait_until(due: Duration, run: &Run) -> bool {
    while !run.interrupt.is_raised() {
        let Some(early) = due.checked_sub(run.clock.now()) else { return true };
        thread::sleep(early.min(CHECK_INTERVAL));
    }
    false
}

impl Acknowledgements {
    fn tally(&self) -> MutexGuard<'_, (Option<Clock>, Written)> {
        self.tally.lock().expect("no holder panics")
    }
}

impl ClientContext for Acknowledgements {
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

impl ProducerContext for Acknowledgements {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let (Some(clock), written) = &mut *self.tally() else { return };
        match result {
            Ok(record) => {
                written.acknowledged += 1;
                written.meter.arrived(*clock, payload::due(record.payload()));
            }
            Err((error, record)) => {
                let sent = clock.start + payload::due(record.payload()).unwrap_or_default();
                *written.failures.entry(self.errors.explain(error, sent)).or_default() += 1;
            }
        }
    }
}
