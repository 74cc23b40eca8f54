//! Asks the leaders of some partitions for their offsets, through a failover.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::{Consumer, fail_if_fatal};
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};

/// How long one request for offsets may take. A lookup by time may wait for the bucket.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to keep asking: enough for a failover of Kafka's.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct OffsetLookup<'a> {
    pub(super) consumer: &'a Consumer,
    pub(super) topic: &'a str,
    pub(super) partitions: Range<i32>,
    pub(super) interrupt: &'a Interrupt,
}

impl OffsetLookup<'_> {
    /// Each partition's start, its end, or its first offset at a time, which is the greatest number if no record is so late.
    pub(super) fn offsets(&self, query: Offset) -> anyhow::Result<BTreeMap<i32, i64>> {
        let began = Instant::now();
        loop {
            ensure!(!self.interrupt.is_raised(), "interrupted while waiting for the cluster");
            let error = match self.ask(query) {
                Ok(offsets) => return Ok(offsets),
                Err(error) => error,
            };
            if let Some(code) = error.rdkafka_error_code() {
                fail_if_fatal(KafkaError::MessageConsumption(code), self.topic, None)?;
            }
            if began.elapsed() > RETRY_TIMEOUT {
                bail!(
                    "cannot learn the offsets of topic {}: {error}\nSee `raftsman cluster health`. --partition reads one \
                     partition without the others.",
                    self.topic
                );
            }
            thread::sleep(CHECK_INTERVAL);
            // librdkafka would go on asking a leader that is gone.
            let _ = self.consumer.fetch_metadata(Some(self.topic), METADATA_TIMEOUT);
        }
    }

    fn ask(&self, query: Offset) -> KafkaResult<BTreeMap<i32, i64>> {
        let mut asked = TopicPartitionList::new();
        self.partitions.clone().try_for_each(|partition| asked.add_partition_offset(self.topic, partition, query))?;
        let answers = self.consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?;
        let read = |answer: &TopicPartitionListElem<'_>| match (answer.error()?, answer.offset(), query) {
            ((), Offset::Offset(offset), _) => Ok((answer.partition(), offset)),
            ((), Offset::End, Offset::Offset(_)) => Ok((answer.partition(), i64::MAX)),
            _ => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable)),
        };
        answers.elements().iter().map(read).collect()
    }
}
