use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{NO_PARTITIONS, Partitions, TopicAuthorizer};
use crate::groups::GroupError;

pub(super) const JOINING: i32 = 0;
pub(super) const LEAVING: i32 = -1;
/// A static member that means to come back. It is stored with this epoch until it does.
pub(super) const AWAY: i32 = -2;

/// The one request of `group.protocol=consumer`. `None` means "as before".
#[derive(Clone, Debug)]
pub struct HeartbeatRequest<'a> {
    pub group: &'a str,
    /// Empty for a client that joins and leaves the choice to the coordinator.
    pub member_id: &'a str,
    /// 0 to join, -1 to leave, and -2 for a static member to leave and keep its place.
    pub member_epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    /// When its connection was opened. That orders it against requests which the client has given up on.
    pub connected: Instant,
    /// `None` for a client that ACLs do not bind.
    pub authorizer: Option<Arc<dyn TopicAuthorizer>>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<Vec<&'a str>>,
    /// Empty for none.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Partitions>,
}

/// Where a member stands after a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatResponse {
    pub member_id: Arc<str>,
    pub member_epoch: i32,
    pub heartbeat_interval: Duration,
    /// All that it may read from now on. `None` if it is known to know.
    pub assignment: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatError {
    pub error: GroupError,
    pub message: String,
}

impl GroupError {
    pub(crate) fn because(self, message: impl Into<String>) -> HeartbeatError {
        HeartbeatError { error: self, message: message.into() }
    }
}

impl From<GroupError> for HeartbeatError {
    fn from(error: GroupError) -> Self {
        error.because(error.to_string())
    }
}

impl HeartbeatRequest<'_> {
    pub(crate) fn is_join(&self) -> bool {
        self.member_epoch == JOINING
    }

    /// What the member says that it owns, if it says. One that joins owns nothing.
    pub(super) fn owns(&self) -> Option<&Partitions> {
        if self.is_join() { Some(&NO_PARTITIONS) } else { self.owned.as_ref() }
    }

    /// A client says everything when it joins, and again after any error.
    pub(super) fn is_full(&self) -> bool {
        self.is_join() || (self.rebalance_timeout.is_some() && self.names_a_subscription() && self.owned.is_some())
    }

    pub(super) fn names_a_subscription(&self) -> bool {
        self.topics.is_some() || self.pattern.is_some()
    }
}
