//! A producer that commits one transaction after another, each with a record for several leaders.

use anyhow::ensure;
use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest};
use raftsman_tests::requests::text;
use raftsman_tests::{Client, TxnProducer};

use crate::cluster::{Cluster, until};
use crate::topic::{PRODUCE_VERSION, Topic};

const ID: &str = "bench";
const TIMEOUT_MS: i32 = 900_000;
/// The last version of each of these requests in which a client adds its own partitions.
const VERSION: i16 = 3;

pub(crate) struct Transactions {
    producer: TxnProducer,
    coordinator: Client,
    /// Each topic's name, and the leader of its first partition.
    leaders: Vec<(String, Client)>,
    committed: i32,
}

impl Transactions {
    pub(crate) fn connect(cluster: &Cluster, topics: &[Topic]) -> Self {
        let connect =
            |node| Client::try_connect_as(cluster.address(node), &cluster.credentials).expect("cannot connect");
        let find = FindCoordinatorRequest::default().with_key(text(ID)).with_key_type(1);
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(ID)));
        let (node, started) = until("a transactional producer gets its id", || {
            let found = cluster.call_any(VERSION, &find)?;
            ensure!(found.error_code == 0, "FindCoordinator says error {}", found.error_code);
            let started =
                cluster.call(found.node_id.0, VERSION, &init.clone().with_transaction_timeout_ms(TIMEOUT_MS))?;
            ensure!(started.error_code == 0, "InitProducerId says error {}", started.error_code);
            Ok((found.node_id.0, started))
        });
        let leader = |topic: &Topic| connect(until("the leaders are known", || topic.leaders(cluster))[0]);
        Self {
            producer: TxnProducer {
                id: ID.to_owned(),
                producer_id: started.producer_id,
                epoch: started.producer_epoch,
            },
            coordinator: connect(node),
            leaders: topics.iter().map(|topic| (topic.name.clone(), leader(topic))).collect(),
            committed: 0,
        }
    }

    /// Commits one transaction, and more until `is_done`. Returns how many.
    pub(crate) fn run(mut self, is_done: impl Fn() -> bool) -> u64 {
        while self.committed == 0 || !is_done() {
            self.commit();
        }
        self.committed as u64
    }

    fn commit(&mut self) {
        let add = self.producer.add(&Vec::from_iter(self.leaders.iter().map(|(topic, _)| topic.as_str())));
        // This is refused until the markers of the transaction before are written.
        until("partitions are added", || {
            let topics = self.coordinator.call_at(VERSION, &add).results_by_topic_v3_and_below;
            let errors = Vec::from_iter(topics.iter().map(|one| one.results_by_partition[0].partition_error_code));
            ensure!(errors.iter().all(|error| *error == 0), "the errors are {errors:?}");
            Ok(())
        });
        for (topic, leader) in &mut self.leaders {
            let reply = leader.call_at(PRODUCE_VERSION, &self.producer.produce(topic, self.committed, "v"));
            assert_eq!(reply.responses[0].partition_responses[0].error_code, 0, "a transactional write");
        }
        assert_eq!(self.coordinator.call_at(VERSION, &self.producer.end(true)).error_code, 0, "a commit");
        self.committed += 1;
    }
}
