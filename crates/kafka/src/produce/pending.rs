//! A produce request between its appends and its reply.

use std::io;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use raftsman_broker::Acknowledgement;
use raftsman_host::time;
use raftsman_records::Producer;
use raftsman_replication::{RefusedBatch, RefusedBatches};
use raftsman_wire::{Outbox, Request};
use tokio::sync::oneshot::error::TryRecvError;

use super::topic_key::TopicKey;
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;
use crate::translate::{broker_id, millis, text, topic_name};

/// A request whose batches are in their logs.
pub(crate) struct PendingProduce {
    began: Instant,
    pub(crate) deadline: Instant,
    correlation_id: i32,
    version: i16,
    batches: usize,
    response: ProduceResponse,
    awaited: Vec<Awaited>,
}

struct Awaited {
    /// The topic's and the partition's place in the response.
    place: (usize, usize),
    producer: Option<Producer>,
    acknowledgement: Acknowledgement,
}

impl PendingProduce {
    pub(super) fn new(request: &Request, timeout_ms: i32, throttle_time_ms: i32) -> Self {
        let began = time::now();
        Self {
            began,
            deadline: began + millis(timeout_ms).unwrap_or_default(),
            correlation_id: request.correlation_id,
            version: request.version,
            batches: 1,
            response: ProduceResponse::default().with_throttle_time_ms(throttle_time_ms),
            awaited: Vec::new(),
        }
    }

    /// Begins a topic in the response. The answers that follow are for it.
    pub(super) fn push_topic(&mut self, key: TopicKey<'_>, partitions: usize) {
        let topic = match key {
            // The request's own name is a slice of the connection's buffer, which must be free for the next.
            TopicKey::Name(name) => TopicProduceResponse::default().with_name(topic_name(name)),
            TopicKey::Id(id) => TopicProduceResponse::default().with_topic_id(id),
        };
        self.response.responses.push(topic.with_partition_responses(Vec::with_capacity(partitions)));
    }

    /// Adds a partition's answer, which stands unless `acknowledgement` fails.
    pub(super) fn push_answer(
        &mut self,
        answer: PartitionProduceResponse,
        producer: Option<Producer>,
        acknowledgement: Option<Acknowledgement>,
    ) {
        let topic = self.response.responses.len() - 1;
        let answers = &mut self.response.responses[topic].partition_responses;
        let place = (topic, answers.len());
        self.awaited.extend(acknowledgement.map(|acknowledgement| Awaited { place, producer, acknowledgement }));
        answers.push(answer);
        self.batches += 1;
    }

    /// The request's weight in the connection's pipeline.
    pub(crate) fn batches(&self) -> usize {
        self.batches
    }

    pub(crate) fn is_settled(&mut self, refusals: &mut RefusedBatches) -> bool {
        while self.awaited.len().checked_sub(1).is_some_and(|last| self.try_settle(last, refusals)) {}
        self.awaited.is_empty()
    }

    /// Resolves once every batch has its outcome. Safe to cancel.
    pub(crate) async fn settled(&mut self, refusals: &mut RefusedBatches) {
        while let Some(last) = self.awaited.last_mut() {
            let outcome = (&mut last.acknowledgement).await;
            self.settle(self.awaited.len() - 1, outcome.map_err(|_| ResponseError::NotLeaderOrFollower), refusals);
        }
    }

    /// Finds every batch that has failed, also behind one that is still awaited.
    pub(crate) fn sweep(&mut self, refusals: &mut RefusedBatches) {
        for index in (0..self.awaited.len()).rev() {
            self.try_settle(index, refusals);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant, refusals: &mut RefusedBatches) {
        while now >= self.deadline && !self.is_settled(refusals) {
            self.settle(self.awaited.len() - 1, Err(ResponseError::RequestTimedOut), refusals);
        }
    }

    fn try_settle(&mut self, index: usize, refusals: &mut RefusedBatches) -> bool {
        match self.awaited[index].acknowledgement.try_recv() {
            Err(TryRecvError::Empty) => return false,
            outcome => self.settle(index, outcome.map_err(|_| ResponseError::NotLeaderOrFollower), refusals),
        }
        true
    }

    fn settle(&mut self, index: usize, outcome: Result<(), ResponseError>, refusals: &mut RefusedBatches) {
        let Awaited { place: (topic, partition), producer, .. } = self.awaited.swap_remove(index);
        let Err(error) = outcome else { return };
        let topic = &mut self.response.responses[topic];
        let answer = &mut topic.partition_responses[partition];
        *answer = failure(answer.index, error);
        if let Some(batch) = producer {
            let failed = RefusedBatch::new(time::now(), batch, error);
            TopicKey::new(self.version, &topic.name, topic.topic_id)
                .with_text(|key| refusals.note_in_doubt(key, answer.index, failed));
        }
    }

    pub(crate) fn reply(mut self, caller: &Caller, outbox: &mut Outbox) -> io::Result<()> {
        caller.meters.produced(&self.response, self.began);
        let mut hints = LeaderHints::new(caller);
        for topic in &mut self.response.responses {
            for answer in &mut topic.partition_responses {
                caller.usage.answered(answer.error_code);
                let error = ResponseError::try_from_code(answer.error_code);
                if let Some((leader, epoch)) =
                    error.and_then(|error| hints.find(error, &topic.name, topic.topic_id, answer.index))
                {
                    answer.current_leader =
                        LeaderIdAndEpoch::default().with_leader_id(broker_id(Some(leader))).with_leader_epoch(epoch.0);
                }
            }
        }
        self.response.node_endpoints.extend(hints.endpoints().map(|(node, address)| {
            NodeEndpoint::default()
                .with_node_id(broker_id(Some(node.id)))
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(node.rack.as_deref().map(text))
        }));
        outbox.push_response(self.correlation_id, self.version, &self.response)
    }
}

pub(super) fn failure(index: i32, error: ResponseError) -> PartitionProduceResponse {
    PartitionProduceResponse::default().with_index(index).with_error_code(error.code()).with_base_offset(-1)
}
