//! The calls about a broker's Kafka clients.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::AddAssign;
use std::time::Duration;

use raftsman_codec::structs;
use raftsman_ids::TopicId;

use crate::service;

service! {
    pub trait ClientsService = Clients(ClientsCall in clients_call) {
        DescribeClients -> Vec<ClientReport> as DescribeClientsReply { clients }, Duration::from_secs(2);
        MeasureClients -> ClientMeasurements as MeasureClientsReply { measurements }, Duration::from_secs(2);
        ListTopicProducers -> Vec<TopicProducer> as ListTopicProducersReply { producers }, Duration::from_secs(2);
    }
}

/// Asks a broker for its busiest clients.
pub struct DescribeClients {
    /// Text that a client's principal, id, address or software must hold, in any letter case.
    pub filter: String,
}

/// All the connections of one principal and client id from one address.
#[derive(Clone, Debug)]
pub struct ClientReport {
    pub principal: String,
    pub client_id: String,
    pub host: IpAddr,
    pub software: String,
    pub connections: usize,
    pub total: ClientUsage,
    /// The recent usage in a second.
    pub rate: ClientUsage,
    /// The name of the last error that it was sent, or empty.
    pub last_error: String,
    pub idle: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientUsage {
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub errors: u64,
    pub throttled_ms: u64,
}

/// Asks a broker for the counters of its clients' metrics.
pub struct MeasureClients;

pub struct ClientMeasurements {
    /// The few clients that have series of their own.
    pub series: Vec<ClientSeries>,
    /// The usage of all the rest.
    pub others: ClientUsage,
    /// The connections that `connection_creation_rate` has delayed or closed.
    pub throttled_connections: u64,
}

pub struct ClientSeries {
    pub principal: String,
    pub client_id: String,
    pub total: ClientUsage,
}

/// Asks a broker for the busiest of the clients that have lately written to these topics.
pub struct ListTopicProducers(pub BTreeSet<TopicId>);

/// A client, and what it writes to one topic.
#[derive(Clone)]
pub struct TopicProducer {
    pub topic: TopicId,
    pub principal: String,
    pub client_id: String,
    pub host: IpAddr,
    pub byte_rate: u64,
    /// The time since it last wrote to the topic.
    pub idle: Duration,
}

impl ClientReport {
    /// A key that sorts the busiest first.
    pub fn rank(&self) -> impl Ord + use<> {
        Reverse((self.rate.bytes(), self.total.bytes()))
    }
}

impl ClientUsage {
    pub fn bytes(&self) -> u64 {
        self.bytes_in + self.bytes_out
    }

    pub fn figures(self) -> [u64; 5] {
        [self.requests, self.bytes_in, self.bytes_out, self.errors, self.throttled_ms]
    }
}

impl From<[u64; 5]> for ClientUsage {
    fn from([requests, bytes_in, bytes_out, errors, throttled_ms]: [u64; 5]) -> Self {
        Self { requests, bytes_in, bytes_out, errors, throttled_ms }
    }
}

impl AddAssign for ClientUsage {
    fn add_assign(&mut self, other: Self) {
        let (own, other) = (self.figures(), other.figures());
        *self = std::array::from_fn(|place| own[place].saturating_add(other[place])).into();
    }
}

structs! {
    DescribeClients { filter };
    ClientReport { principal, client_id, host, software, connections, total, rate, last_error, idle };
    ClientUsage { requests, bytes_in, bytes_out, errors, throttled_ms };
    MeasureClients;
    ClientMeasurements { series, others, throttled_connections };
    ClientSeries { principal, client_id, total };
    ListTopicProducers(topics);
    TopicProducer { topic, principal, client_id, host, byte_rate, idle };
}
