//! Turning on TLS between the nodes of a cluster that is in use.

use raftsman_tests::{Credentials, Load, TestCa};

use super::logins::is_heard_as_a_peer;
use crate::running;

#[test]
fn three_rolling_restarts_turn_on_tls_between_nodes_under_load() {
    let mut cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2", &["min.insync.replicas=2"]);
    let load = Load::start(&cluster, "t", 0);
    let ca = TestCa::create(cluster.path("certificates"));
    let trusting = Credentials { authorities: Some(ca.own_certificate()), ..Credentials::default() };
    let [node, client] = ["node", "client"].map(|name| trusting.clone().with_certificate(ca.issue(name, &[])));
    let [keystore, truststore] = ca.stores_of_nodes();

    let steps: [(&[&str], bool); 3] = [
        (&[&keystore, &truststore, "peer.tls.migration.enable=true"], true),
        (&["listener.security.protocol.map=CONTROLLER:SSL"], true),
        (&["peer.tls.migration.enable=false"], false),
    ];
    for (settings, takes_plaintext) in steps {
        for id in 1..=3 {
            cluster[id].stop();
            settings.iter().for_each(|setting| _ = cluster[id].flag("--set", setting));
            cluster[id].start();
            // This takes Raft, the calls and the replication streams, between the changed nodes and the others.
            cluster.wait_until_healthy();
        }
        load.wait_for_progress();
        let heard = [&Credentials::default(), &node, &client].map(|caller| is_heard_as_a_peer(&cluster, caller));
        assert_eq!(heard, [takes_plaintext, true, false], "{settings:?}");
    }
    load.finish(&cluster);
}
