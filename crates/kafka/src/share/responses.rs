//! What a request has to say of each partition, and the two responses that say it.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    BrokerId, ShareAcknowledgeResponse, ShareFetchResponse, share_acknowledge_response as acknowledge,
    share_fetch_response as fetch,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_broker::WriteError;
use raftsman_coordinator::shares::AcquiredRecords;
use raftsman_ids::PartitionId;
use uuid::Uuid;

use super::acknowledgements::Acknowledged;
use crate::caller::Caller;
use crate::leader_hints::LeaderHints;
use crate::translate::text;

pub(super) struct Outcomes(BTreeMap<PartitionId, Outcome>);

#[derive(Default)]
struct Outcome {
    acknowledge_error: Option<WriteError>,
    fetch_error: Option<ResponseError>,
    batches: Bytes,
    acquired: Vec<AcquiredRecords>,
}

/// Builds the node endpoints of either response, whose types are alike in all but their paths.
macro_rules! endpoints {
    ($module:ident, $hints:expr) => {
        Vec::from_iter($hints.endpoints().map(|(node, address)| {
            $module::NodeEndpoint::default()
                .with_node_id(BrokerId(node.id.0))
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(node.rack.as_deref().map(text))
        }))
    };
}

impl Outcomes {
    pub(super) fn new(acknowledged: Acknowledged) -> Self {
        let outcome = |result: Result<(), _>| Outcome { acknowledge_error: result.err(), ..Outcome::default() };
        Self(acknowledged.into_iter().map(|(id, result)| (id, outcome(result))).collect())
    }

    /// Puts a partition in the response, even if there is nothing to say of it.
    pub(super) fn mention(&mut self, id: PartitionId) {
        self.0.entry(id).or_default();
    }

    pub(super) fn fail(&mut self, id: PartitionId, error: ResponseError) {
        self.0.entry(id).or_default().fetch_error = Some(error);
    }

    pub(super) fn deliver(&mut self, id: PartitionId, batches: Bytes, acquired: Vec<AcquiredRecords>) {
        let outcome = self.0.entry(id).or_default();
        (outcome.fetch_error, outcome.batches, outcome.acquired) = (None, batches, acquired);
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.values().map(|outcome| outcome.batches.len()).sum()
    }

    pub(super) fn into_fetch_response(self, caller: &Caller) -> ShareFetchResponse {
        let mut hints = LeaderHints::new(caller);
        let topics = self.by_topic(&mut hints, |index, outcome, (leader, epoch)| {
            let (acknowledge_code, acknowledge_message) = status(outcome.acknowledge_error);
            let acquired = outcome.acquired.into_iter().map(|AcquiredRecords { offsets, deliveries }| {
                let records = fetch::AcquiredRecords::default().with_delivery_count(deliveries);
                records.with_first_offset(offsets.start.0).with_last_offset(offsets.end.0 - 1)
            });
            fetch::PartitionData::default()
                .with_partition_index(index)
                .with_error_code(outcome.fetch_error.map_or(0, |error| error.code()))
                .with_acknowledge_error_code(acknowledge_code)
                .with_acknowledge_error_message(acknowledge_message)
                .with_current_leader(fetch::LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch))
                .with_records(Some(outcome.batches))
                .with_acquired_records(acquired.collect())
        });
        let topic = |(id, all)| fetch::ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(all);
        let response = ShareFetchResponse::default().with_responses(topics.into_iter().map(topic).collect());
        response.with_node_endpoints(endpoints!(fetch, hints))
    }

    pub(super) fn into_acknowledge_response(self, caller: &Caller) -> ShareAcknowledgeResponse {
        let mut hints = LeaderHints::new(caller);
        let topics = self.by_topic(&mut hints, |index, outcome, (leader, epoch)| {
            let (code, message) = status(outcome.acknowledge_error);
            let leader = acknowledge::LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
            let partition =
                acknowledge::PartitionData::default().with_partition_index(index).with_current_leader(leader);
            partition.with_error_code(code).with_error_message(message)
        });
        let topic =
            |(id, all)| acknowledge::ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(all);
        let response = ShareAcknowledgeResponse::default().with_responses(topics.into_iter().map(topic).collect());
        response.with_node_endpoints(endpoints!(acknowledge, hints))
    }

    /// Has `describe` turn each partition, with the leader and epoch to name for it, into its part of a response.
    fn by_topic<P>(
        self,
        hints: &mut LeaderHints,
        describe: impl Fn(i32, Outcome, (i32, i32)) -> P,
    ) -> BTreeMap<Uuid, Vec<P>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (PartitionId { topic, index }, outcome) in self.0 {
            let error = outcome.fetch_error.or(outcome.acknowledge_error.as_ref().map(|error| error.code));
            let hint = error.and_then(|error| hints.find(error, "", topic.0, index));
            let leader = hint.map_or((-1, -1), |(leader, epoch)| (leader.0, epoch.0));
            topics.entry(topic.0).or_default().push(describe(index, outcome, leader));
        }
        topics
    }
}

fn status(error: Option<WriteError>) -> (i16, Option<StrBytes>) {
    error.map_or((0, None), |error| (error.code.code(), error.message.as_deref().map(text)))
}
