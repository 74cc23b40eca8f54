//! Share groups whose leader or coordinator fails.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::InvalidRecordState;
use raftsman_tests::shares::{self, ACCEPT, RELEASE};
use raftsman_tests::{Cluster, until_eq};

use super::{append, create_group, receive, session, wait_for_position};
use crate::{running, with_one_voter};

#[test]
fn acknowledgements_delivery_counts_and_members_outlive_each_node() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    create_group(&cluster, &["share.delivery.count.limit=10"]);
    append(&cluster, &["released", "a", "b", "c"]);
    let epoch = cluster.coordinator("g").client().call(&shares::heartbeat("g", "m", "t")).member_epoch;
    let mut accepted = BTreeSet::new();
    for (round, id) in (1..).zip([1, 2, 3]) {
        let mut member = session(&cluster, "m");
        // What the last session held comes back apart from the rest, if its leader has not changed.
        let mut held = Vec::new();
        while held.len() < 4 - accepted.len() {
            held.extend(super::receive_whole(&mut member));
        }
        assert!(held.iter().all(|one| !accepted.contains(&one.offset)), "{held:?}");
        assert_eq!(held.iter().find(|one| one.offset == 0).unwrap().count, round as i16);
        member.acknowledge(&[(0, RELEASE), (round, ACCEPT)]).unwrap();
        accepted.insert(round);
        cluster[id].kill();
        wait_for_position(&cluster, (0, 4 - round));
        cluster[id].start();
        cluster.wait_until_healthy();
    }
    let heartbeat = shares::heartbeat("g", "m", "t").with_member_epoch(epoch).with_subscribed_topic_names(None);
    let heard = cluster.coordinator("g").client().call(&heartbeat);
    assert_eq!((heard.error_code, heard.assignment.unwrap().topic_partitions.len()), (0, 1));
    let mut member = session(&cluster, "other");
    assert_eq!(receive(&mut member), ["released 4"]);
    assert_eq!(member.acknowledge(&[(0, ACCEPT), (1, ACCEPT)]), Err(InvalidRecordState));
}

#[test]
fn an_acknowledgement_is_answered_only_once_it_is_replicated() {
    let mut cluster = with_one_voter(3, &["offsets.topic.num.partitions=1"]);
    cluster.wait_until_healthy();
    let coordinator = cluster.coordinator("g").id;
    let follower = if coordinator == 3 { 2 } else { 3 };
    cluster.create_topic("t", &coordinator.to_string(), &[]);
    create_group(&cluster, &[]);
    assert_eq!(cluster.wait_until_replicated("__consumer_offsets")[0].isr.len(), 3);
    append(&cluster, &["a"]);
    let mut member = session(&cluster, "m");
    receive(&mut member);

    cluster[follower].freeze();
    let stored = |cluster: &Cluster| cluster[coordinator].replica("__consumer_offsets-0").entries().len();
    let before = stored(&cluster);
    let acknowledging = std::thread::spawn(move || member.acknowledge(&[(0, ACCEPT)]));
    until_eq(|| stored(&cluster) > before, true);
    assert!(!acknowledging.is_finished());
    cluster[follower].thaw();
    assert_eq!(acknowledging.join().unwrap(), Ok(()));
}
