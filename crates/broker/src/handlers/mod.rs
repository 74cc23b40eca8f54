//! The broker's handlers of calls from other nodes and from the admin API, one for each request of `BrokerService`.

mod groups;
mod measurements;
mod replicas;
mod shares;
mod transactions;

use kafka_protocol::ResponseError;
use raftsman_peer::Failure;

/// The broker's own parts fail with Kafka's errors, most of which mean that it does not lead or coordinate.
fn unavailable(error: ResponseError) -> Failure {
    Failure::Unavailable(format!("the broker answered {error:?}"))
}
