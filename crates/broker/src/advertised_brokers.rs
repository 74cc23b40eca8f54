//! The brokers that Metadata lists: the active ones, and for a moment those that have handed over their work.
//!
//! librdkafka tears down a broker that is no longer listed, and can deadlock if it still takes that broker for a
//! leader. So clients hear of the new leaders first.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_decisions::shutdown::HANDOVER_LINGER;
use raftsman_ids::NodeId;
use raftsman_metadata::{Image, Node, NodeState};

/// How long a stopped broker stays listed. It leaves this broker time to see the handover. If that takes longer, it
/// briefly lists a broker that has exited.
const STOPPED_LISTING_TIME: Duration = HANDOVER_LINGER.saturating_sub(Duration::from_millis(100));

#[derive(Clone, Default)]
pub struct AdvertisedBrokers {
    /// The brokers that were seen active, and not fenced since.
    seen: BTreeMap<NodeId, Seen>,
}

#[derive(Clone, Copy)]
enum Seen {
    Active,
    StoppedAt(Instant),
}

impl AdvertisedBrokers {
    /// The brokers to list. `image` may be later than that of the last update.
    pub fn listed<'a>(&self, image: &'a Image, now: Instant) -> impl Iterator<Item = &'a Node> {
        // An empty list would leave clients no one to ask.
        let none_is_active = !image.brokers().any(Node::is_active);
        image.brokers().filter(move |node| node.is_active() || self.is_leaving(node, now) || none_is_active)
    }

    pub(crate) fn update(&mut self, image: &Image, now: Instant) {
        let see = |node: &Node| match (node.state, self.seen.get(&node.id)) {
            (NodeState::Active, _) => Some(Seen::Active),
            (NodeState::Stopped, Some(Seen::Active)) => Some(Seen::StoppedAt(now)),
            (NodeState::Stopped, earlier) => earlier.copied(),
            (NodeState::Fenced, _) => None,
        };
        self.seen = image.brokers().filter_map(|node| Some((node.id, see(node)?))).collect();
    }

    fn is_leaving(&self, node: &Node, now: Instant) -> bool {
        match (node.state, self.seen.get(&node.id)) {
            (NodeState::Stopped, Some(Seen::Active)) => true,
            (NodeState::Stopped, Some(&Seen::StoppedAt(at))) => now < at + STOPPED_LISTING_TIME,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::NodeState::{Active, Fenced, Stopped};
    use raftsman_metadata::{Change, Roles};

    use super::*;

    fn put_broker(image: &mut Image, id: i32, state: NodeState) {
        let roles = Roles { broker: true, controller: false };
        image.apply(&Change::PutNode(Node { id: NodeId(id), state, roles, ..Node::default() }));
    }

    /// Whether a broker is listed beside an active one after each step, which gives it a state at a time.
    fn listed(steps: &[(NodeState, Duration)]) -> Vec<bool> {
        let (mut image, mut advertised, start) = (Image::default(), AdvertisedBrokers::default(), Instant::now());
        put_broker(&mut image, 1, Active);
        let take = |&(state, at): &(NodeState, Duration)| {
            put_broker(&mut image, 2, state);
            let before_the_update = advertised.listed(&image, start + at).count();
            advertised.update(&image, start + at);
            assert_eq!(advertised.listed(&image, start + at).count(), before_the_update);
            before_the_update == 2
        };
        steps.iter().map(take).collect()
    }

    #[test]
    fn a_broker_is_listed_for_a_moment_after_each_handover() {
        let at = |halves| STOPPED_LISTING_TIME * halves / 2;
        let life =
            |from| [(Active, at(from)), (Stopped, at(from + 4)), (Stopped, at(from + 5)), (Stopped, at(from + 6))];
        assert_eq!(listed(&[life(0), life(10)].concat()), [true, true, true, false].repeat(2));
    }

    #[test]
    fn a_broker_that_failed_or_stopped_long_ago_is_not_listed() {
        assert_eq!(listed(&[Active, Fenced, Stopped].map(|state| (state, Duration::ZERO))), [true, false, false]);
        assert_eq!(listed(&[(Stopped, Duration::ZERO)]), [false]);
    }

    #[test]
    fn all_are_listed_while_none_is_active() {
        let mut image = Image::default();
        put_broker(&mut image, 1, Fenced);
        put_broker(&mut image, 2, Stopped);
        assert_eq!(AdvertisedBrokers::default().listed(&image, Instant::now()).count(), 2);
    }
}
