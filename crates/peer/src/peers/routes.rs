//! Where each node is reached, and how far away it is. The controller finds that out.

use std::time::Duration;

use raftsman_ids::NodeId;
use raftsman_metadata::Address;

use super::Peers;

/// A call may need a round trip each for TCP, for TLS and for itself, and gets one to spare.
const ROUND_TRIPS_OF_A_CALL: u32 = 4;

#[derive(Default)]
pub(super) struct Route {
    /// Where the node last answered a probe, and where it was registered then.
    found: Option<(Address, Option<Address>)>,
    round_trip: Option<Duration>,
    /// The node that passes calls on, while the direct link is cut.
    relay: Option<NodeId>,
}

impl Peers {
    /// Where to reach a node whose Raft membership gives the address `stored`. An address at which it was found holds until
    /// it registers another. Before that a configured address beats a stored one, so that the voters can all move at once.
    pub fn address_of(&self, node: NodeId, stored: &Address) -> Address {
        let registered = self.registered_address(node);
        match self.0.routes.read().get(&node).and_then(|route| route.found.as_ref()) {
            Some((found, then)) => {
                registered.filter(|now| then.as_ref().is_some_and(|then| then != now)).unwrap_or_else(|| found.clone())
            }
            None => self.configured_voters().get(&node).cloned().or(registered).unwrap_or_else(|| stored.clone()),
        }
    }

    pub fn set_address(&self, node: NodeId, found: Address) {
        let registered = self.registered_address(node);
        self.0.routes.write().entry(node).or_default().found = Some((found, registered));
    }

    /// Has calls to `node` go through `relay` from now on, or directly for `None`.
    pub fn set_relay(&self, node: NodeId, relay: Option<NodeId>) {
        self.0.routes.write().entry(node).or_default().relay = relay;
    }

    pub(super) fn relay_to(&self, node: NodeId) -> Option<NodeId> {
        self.0.routes.read().get(&node)?.relay
    }

    pub fn set_round_trip(&self, node: NodeId, round_trip: Duration) {
        self.0.routes.write().entry(node).or_default().round_trip = Some(round_trip);
    }

    /// The round trip to a node, if it is known. Only links that have a voter at one end are measured.
    pub fn measured_round_trip(&self, node: NodeId) -> Option<Duration> {
        self.0.routes.read().get(&node)?.round_trip
    }

    /// The round trip to a node. A link that is not measured is taken to be like the slowest that is.
    pub fn round_trip(&self, node: NodeId) -> Duration {
        let slowest = || self.0.routes.read().values().filter_map(|route| route.round_trip).max();
        self.measured_round_trip(node).or_else(slowest).unwrap_or_default()
    }

    /// How much of a call to this node may go on the link alone (rule 19).
    pub fn travel_time(&self, node: NodeId) -> Duration {
        ROUND_TRIPS_OF_A_CALL * self.round_trip(node)
    }

    pub(super) fn registered_address(&self, node: NodeId) -> Option<Address> {
        self.0.config.images.borrow().node(node).map(|node| node.peer_address.clone())
    }
}
