//! A producer that writes stamps to every partition, and notes each acknowledgement.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::Ledger;
use crate::history::Stamp;
use crate::wait::TIMEOUT;

/// Records are sent often enough that requests are in flight whenever a node dies.
const SEND_INTERVAL: Duration = Duration::from_millis(10);

pub(super) fn run(config: &ClientConfig, id: usize, topic: &str, ledger: Ledger, stop: &AtomicBool) {
    let producer: ThreadedProducer<_> = config.create_with_context(Deliveries(ledger.clone())).unwrap();
    let partitions = ledger.lock().partitions.len();
    for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let value = Stamp { producer: id, number }.encode();
        for partition in 0..partitions {
            ledger.lock().partitions[partition].sent.insert(id, number + 1);
            let record = BaseRecord::<(), _, _>::with_opaque_to(topic, Box::new(Instant::now()));
            if let Err((error, _)) = producer.send(record.partition(partition as i32).payload(&value)) {
                return ledger.lock().failures.push(error.to_string());
            }
        }
        thread::sleep(SEND_INTERVAL);
    }
    producer.flush(TIMEOUT).expect("records are still unacknowledged");
}

struct Deliveries(Ledger);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, outcome: &DeliveryResult, sent_at: Box<Instant>) {
        let mut entries = self.0.lock();
        entries.longest_wait = entries.longest_wait.max(sent_at.elapsed());
        match outcome {
            Ok(record) => {
                let stamp = record.payload().and_then(Stamp::decode).expect("it is the value that was sent");
                entries.partitions[record.partition() as usize].acknowledged.push((record.offset(), stamp));
            }
            Err((error, _)) => entries.failures.push(error.to_string()),
        }
    }
}
