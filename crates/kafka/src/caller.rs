//! Who is at the other end of a connection, and what a handler may use to answer them.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::protocol::StrBytes;
use raftsman_broker::{Broker, Cluster};
use raftsman_metadata::{Address, Node};
use raftsman_security::{Authorizer, Identity, ListenerSecurity};

use crate::clients::ClientMeter;
use crate::meters::RequestMeters;
use crate::quota::ClientQuotas;
use crate::settings::ServerSettings;

/// The context of every request on one connection.
pub(crate) struct Caller {
    /// The listener that the connection came in on.
    pub(crate) listener: Arc<ListenerSecurity>,
    pub(crate) identity: Identity,
    pub(crate) connected: Instant,
    pub(crate) broker: Arc<Broker>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) settings: Arc<ServerSettings>,
    pub(crate) meters: Arc<RequestMeters>,
    pub(crate) usage: ClientMeter,
    pub(crate) quotas: ClientQuotas,
}

/// One request's caller and header.
pub(crate) struct Call<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) version: i16,
    pub(crate) client_id: StrBytes,
}

impl Caller {
    /// Where this caller can reach `node`: on the listener of the name that it came in on.
    pub(crate) fn address_of<'a>(&self, node: &'a Node) -> Option<&'a Address> {
        node.listener(self.listener.name())
    }

    /// The caller's address, as Kafka shows it for a group's member.
    pub(crate) fn client_host(&self) -> String {
        format!("/{}", self.identity.host)
    }
}

impl Deref for Call<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        self.caller
    }
}
