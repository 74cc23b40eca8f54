//! The request and the response of ConsumerGroupHeartbeat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{NO_PARTITIONS, Partitions, TopicAuthorizer};

/// The member epoch with which a member joins.
pub(super) const JOINING: i32 = 0;
/// The member epoch with which a member leaves.
pub(super) const LEAVING: i32 = -1;
/// The member epoch with which a static member leaves for a while. It is stored with this epoch until it returns.
pub(super) const LEAVING_STATIC: i32 = -2;

/// ConsumerGroupHeartbeat. A field that is `None` is unchanged since the last heartbeat.
#[derive(Clone, Debug)]
pub struct HeartbeatRequest<'a> {
    pub group: &'a str,
    /// The member id, or empty for a client that joins and lets the coordinator choose one.
    pub member_id: &'a str,
    /// The member's epoch, or 0 to join, -1 to leave, and -2 for a static member to leave and keep its place.
    pub member_epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    /// When the request's connection was opened. That orders it against requests which the client has given up on.
    pub connected: Instant,
    /// The client's access to topics, or `None` if ACLs do not apply to it.
    pub authorizer: Option<Arc<dyn TopicAuthorizer>>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<Vec<&'a str>>,
    /// The subscribed regular expression. An empty one ends that subscription.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Partitions>,
}

/// The response to a ConsumerGroupHeartbeat that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatResponse {
    pub member_id: Arc<str>,
    pub member_epoch: i32,
    pub heartbeat_interval: Duration,
    /// The member's whole assignment. `None` if the member has acknowledged this assignment.
    pub assignment: Option<Partitions>,
}

impl HeartbeatRequest<'_> {
    pub(crate) fn is_join(&self) -> bool {
        self.member_epoch == JOINING
    }

    /// The partitions that the member reports as owned, if it reports any. A member that joins owns nothing.
    pub(super) fn owns(&self) -> Option<&Partitions> {
        if self.is_join() { Some(&NO_PARTITIONS) } else { self.owned.as_ref() }
    }

    /// Whether every field is set, as it is when a client joins and after any error.
    pub(super) fn is_full(&self) -> bool {
        self.is_join() || (self.rebalance_timeout.is_some() && self.names_a_subscription() && self.owned.is_some())
    }

    pub(super) fn names_a_subscription(&self) -> bool {
        self.topics.is_some() || self.pattern.is_some()
    }
}
