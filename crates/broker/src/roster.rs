//! The brokers that Metadata lists: the active ones, and for a moment those that have handed over their work.
//!
//! librdkafka tears down a broker that is no longer listed, and can deadlock if it still takes that broker for a
//! leader. So clients hear of the new leaders first.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_controller::LINGER;
use raftsman_ids::NodeId;
use raftsman_metadata::{Image, Node, NodeState};

/// It ends before the broker exits, so that no client is sent to one that is gone.
const FAREWELL: Duration = LINGER.saturating_sub(Duration::from_millis(100));

#[derive(Clone, Default)]
pub(crate) struct Roster {
    /// Of the brokers that were seen active and not fenced since, each with when it was seen to stop.
    stopped_at: BTreeMap<NodeId, Option<Instant>>,
}

impl Roster {
    pub(crate) fn update(&mut self, image: &Image, now: Instant) {
        let stopped_at = |node: &Node| match node.state {
            NodeState::Active => Some(None),
            NodeState::Stopped => self.stopped_at.get(&node.id).map(|at| at.or(Some(now))),
            NodeState::Fenced => None,
        };
        self.stopped_at = image.brokers().filter_map(|node| Some((node.id, stopped_at(node)?))).collect();
    }

    /// `node` may be from a later image than the last update.
    pub(crate) fn lists(&self, node: &Node, now: Instant) -> bool {
        match node.state {
            NodeState::Active => true,
            NodeState::Stopped => {
                self.stopped_at.get(&node.id).is_some_and(|at| at.is_none_or(|at| now < at + FAREWELL))
            }
            NodeState::Fenced => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::NodeState::{Active, Fenced, Stopped};
    use raftsman_metadata::{Change, Roles};

    use super::*;

    /// Whether a broker is listed after each step, which gives it a state at a time.
    fn listed(steps: &[(NodeState, Duration)]) -> Vec<bool> {
        let (mut image, mut roster, start) = (Image::default(), Roster::default(), Instant::now());
        let take = |&(state, at): &(NodeState, Duration)| {
            let node = Node { state, roles: Roles { broker: true, controller: false }, ..Node::default() };
            image.apply(&Change::PutNode(node.clone()));
            let before_the_update = roster.lists(&node, start + at);
            roster.update(&image, start + at);
            assert_eq!(roster.lists(&node, start + at), before_the_update);
            before_the_update
        };
        steps.iter().map(take).collect()
    }

    #[test]
    fn a_broker_is_listed_for_a_moment_after_each_handover() {
        let at = |halves| FAREWELL * halves / 2;
        let life =
            |from| [(Active, at(from)), (Stopped, at(from + 4)), (Stopped, at(from + 5)), (Stopped, at(from + 6))];
        assert_eq!(listed(&[life(0), life(10)].concat()), [true, true, true, false].repeat(2));
    }

    #[test]
    fn a_broker_that_failed_or_stopped_long_ago_is_not_listed() {
        assert_eq!(listed(&[Active, Fenced, Stopped].map(|state| (state, Duration::ZERO))), [true, false, false]);
        assert_eq!(listed(&[(Stopped, Duration::ZERO)]), [false]);
    }
}
