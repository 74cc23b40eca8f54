//! What commands and pages say while the cluster is short of nodes.

use raftsman_tests::{Cluster, until_eq};

use super::commit;
use crate::{assert_contains, running, with_one_voter};

const NO_QUORUM: &str = "node 1 sees no Raft quorum";

#[test]
fn without_a_quorum_whatever_shows_the_last_known_state_says_so() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "2:3", &[]);
    let group = (0..).map(|number| format!("g{number}")).find(|group| cluster.coordinator(group).id == 1).unwrap();
    commit(&cluster, &group, "t", 0);
    cluster.run("acl add --allow ann --operation Read --topic t");
    let is_warned = |cluster: &Cluster| cluster[1].get("/topics").body.contains(NO_QUORUM);
    until_eq(|| is_warned(&cluster), false);
    // Both are frozen first, so that neither is fenced while the other still votes.
    [2, 3].into_iter().for_each(|id| cluster[id].freeze());
    [2, 3].into_iter().for_each(|id| cluster[id].kill());
    until_eq(|| is_warned(&cluster), true);

    for command in ["topic list", "topic describe", "topic describe gone", &format!("group describe {group}")] {
        cluster.spawn(command).wait_for_output(NO_QUORUM);
    }
    for command in ["acl list", "user list", "cluster rebalance --dry-run"] {
        cluster.spawn(command).wait_for_output(NO_QUORUM);
    }
    assert_contains(&cluster.run("acl list"), "User:ann");
    let described = cluster.run("topic describe t --output json");
    assert_contains(&described, NO_QUORUM);
    assert_contains(&described, "node 2 is shown as a leader, but did not answer");
    for page in ["/topics/t", &format!("/group?id={group}")] {
        assert_contains(&cluster[1].get(page).body, NO_QUORUM);
    }
}

#[test]
fn writes_that_are_retried_for_lack_of_replicas_fail_with_that_cause() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &["min.insync.replicas=2"]);
    let bench = cluster.spawn(
        "bench --topic b --replication-factor 2 -c min.insync.replicas=2 --rate 50 --duration 50 --consume never \
         -X delivery.timeout.ms=4000",
    );
    until_eq(|| cluster.try_run("topic describe b").is_ok(), true);
    cluster[2].kill();
    let cause = "while writes were refused with NOT_ENOUGH_REPLICAS";
    bench.wait_for_output(cause);
    cluster.spawn("produce t --count 1 -X delivery.timeout.ms=3000").wait_for_output(cause);
}
