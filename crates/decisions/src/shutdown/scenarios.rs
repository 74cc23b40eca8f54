//! Scripts in which node 1 of three voters shuts down. Times are in milliseconds from its signal.

use raftsman_metadata::{Change, Node};

use super::*;

const CAUGHT_UP: PolledNode = PolledNode::Serving { image_version: u64::MAX };
const BEHIND: PolledNode = PolledNode::Serving { image_version: 0 };
const NOTHING: [&str; 0] = [];

struct Script {
    shutdown: Shutdown,
    cluster: ClusterView,
    start: Instant,
    now: Instant,
}

fn script(raft_leader: u64) -> Script {
    let (voters, start) = (BTreeSet::from([1, 2, 3].map(NodeKey::from)), Instant::now());
    let cluster =
        ClusterView { image: Image::default(), voters, raft_leader: Some(raft_leader.into()), nodes: BTreeMap::new() };
    let mut script =
        Script { shutdown: Shutdown::new(NodeId(1), start, Latency::default()), cluster, start, now: start };
    for node in 1..=3 {
        script.register(node, NodeState::Active).answers(node, CAUGHT_UP);
    }
    script.answers(1, PolledNode::Stopping);
    script
}

impl Script {
    fn register(&mut self, node: i32, state: NodeState) -> &mut Self {
        self.cluster.image.apply(&Change::PutNode(Node { id: NodeId(node), state, ..Node::default() }));
        self
    }

    fn answers(&mut self, node: i32, polled: PolledNode) -> &mut Self {
        self.cluster.nodes.insert(NodeId(node), polled);
        self
    }

    fn led_by(&mut self, node: Option<u64>) -> &mut Self {
        self.cluster.raft_leader = node.map(NodeKey::from);
        self
    }

    fn handed_over(&mut self) -> &mut Self {
        assert_eq!(self.shutdown.handle_handover(self.now, true), None);
        self.register(1, NodeState::Stopped)
    }

    /// Lets time pass, answers each poll at once, and returns the other steps with their times.
    fn until(&mut self, millis: u64) -> Vec<String> {
        let (end, mut steps) = (self.start + Duration::from_millis(millis), Vec::new());
        while self.shutdown.deadline() <= end {
            self.now = self.shutdown.deadline();
            let step = match self.shutdown.handle_timeout(self.now) {
                Some(ShutdownStep::PollNodes) => self.shutdown.handle_poll(self.now, &self.cluster),
                step => step,
            };
            let at = (self.now - self.start).as_millis();
            match step {
                Some(ShutdownStep::Exit(handover)) => return [steps, vec![format!("{at}: {handover:?}")]].concat(),
                Some(ShutdownStep::TransferLead(to)) => steps.push(format!("{at}: lead to {}", to.node)),
                Some(ShutdownStep::PollNodes) | None => {}
            }
        }
        self.now = end;
        steps
    }
}

#[test]
fn a_follower_serves_on_for_a_moment_after_its_handover() {
    let mut script = script(2);
    assert_eq!(script.until(200), NOTHING);
    assert_eq!(script.handed_over().until(9000), ["700: Complete"]);
}

#[test]
fn a_leader_passes_the_lead_on_last_and_stays_for_the_election() {
    let mut script = script(1);
    assert_eq!(script.answers(3, BEHIND).handed_over().until(1000), NOTHING);
    assert_eq!(script.answers(3, CAUGHT_UP).until(1100), ["1025: lead to 2"]);
    assert_eq!(script.led_by(None).until(1300), NOTHING);
    assert_eq!(script.led_by(Some(2)).until(9000), ["1325: Complete"]);
}

#[test]
fn a_transfer_that_fails_is_repeated_but_not_during_its_election() {
    assert_eq!(script(1).handed_over().until(2000), ["500: lead to 2", "1500: lead to 2"]);
}

#[test]
fn a_node_stays_for_the_quorum_of_another_that_is_stopping_and_passes_no_lead_to_a_minority() {
    let mut script = script(1);
    assert_eq!(script.answers(2, PolledNode::Stopping).handed_over().until(2000), NOTHING);
    assert_eq!(script.register(2, NodeState::Stopped).until(9000), ["2025: Complete"]);
}

#[test]
fn a_slow_node_is_waited_for_until_it_is_fenced_or_time_runs_out() {
    let mut fenced = script(2);
    assert_eq!(fenced.answers(3, PolledNode::Slow).handed_over().until(1500), NOTHING);
    assert_eq!(fenced.register(3, NodeState::Fenced).until(9000), ["1525: Complete"]);
    assert_eq!(script(2).answers(3, PolledNode::Slow).handed_over().until(9000), ["6000: Unconfirmed"]);
}

#[test]
fn without_a_quorum_a_node_lingers_for_its_clients_and_leaves() {
    assert_eq!(script(2).answers(2, PolledNode::Gone).answers(3, PolledNode::Gone).until(9000), ["500: Impossible"]);
}

#[test]
fn a_poll_that_began_during_the_linger_is_replaced_at_its_end() {
    let mut script = script(2);
    script.until(200);
    let (start, shutdown) = (script.start, &mut script.handed_over().shutdown);
    for due in [500, 700].map(|millis| start + Duration::from_millis(millis)) {
        assert_eq!((shutdown.deadline(), shutdown.handle_timeout(due)), (due, Some(ShutdownStep::PollNodes)));
    }
}

#[test]
fn a_node_whose_registration_was_replaced_leaves_at_once() {
    let Script { mut shutdown, start, .. } = script(2);
    assert_eq!(shutdown.handle_handover(start, false), Some(ShutdownStep::Exit(Handover::Complete)));
}
