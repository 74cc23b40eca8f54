//! The list of clients, on the command line, in the console and in the metrics.

use kafka_protocol::messages::ApiVersionsRequest;
use raftsman_rpc::admin::client_service_client::ClientServiceClient;
use raftsman_rpc::admin::{ListClientsRequest, ListClientsResponse};
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{ALL, batch, text};
use raftsman_tests::{Cluster, until_eq};

use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, with_one_voter};

pub(super) fn list(cluster: &Cluster, filter: &str) -> ListClientsResponse {
    let request = ListClientsRequest { filter: filter.into(), limit: 0 };
    cluster[1].admin().call(async |channel| ClientServiceClient::new(channel).list_clients(request).await).unwrap()
}

#[test]
fn the_busiest_client_comes_first_with_its_user_software_errors_and_time_throttled() {
    let (cluster, _) = secured(2, SecurityProtocol::SaslPlaintext, &[]);
    cluster.create_topic("t", "1,2", &[]);
    let ann = add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann Write topic t"]);
    cluster.run("quota set --for-user ann producer_byte_rate=20000");
    let line = "produce t --count 20 --round-robin -X client.id=<b>billing";
    cluster.try_run_as(&ann, line).unwrap();
    let mut clients = [1, 2].map(|node| cluster[node].client_as(&ann).unwrap());
    let software = ApiVersionsRequest::default().with_client_software_name(text("raw"));
    clients[1].call(&software.with_client_software_version(text("1.0")));
    clients[1].produce("denied", batch("x"), ALL);
    clients[0].append("t", batch(vec![0; 900_000]));

    let listed = list(&cluster, "").clients;
    let (first, total) = (&listed[0], listed[0].total.unwrap());
    assert_eq!((&*first.principal, &*first.address, &*first.software), ("User:ann", "127.0.0.1", "raw 1.0"));
    assert_eq!((first.connections, total.requests, total.errors), (2, 3, 1));
    assert!(total.bytes_in > 900_000 && total.bytes_out > 0 && total.throttled_ms >= 35_000, "{total:?}");
    assert_eq!(first.last_error, "TopicAuthorizationFailed");

    until_eq(|| Vec::from_iter(list(&cluster, "BILLING").clients.iter().map(|one| one.connections)), [0]);
    assert_contains(&cluster.run("client list billing"), "<b>billing  User:ann  127.0.0.1  librdkafka");
    assert_contains(&cluster.run("client list --limit 1"), "which --limit 0 shows");
    assert_contains(&cluster[2].get("/clients").body, "&lt;b&gt;billing");
    let series = r#"raftsman_client_errors_total{principal="User:ann",client_id="raftsman"} 1"#;
    assert_contains(&cluster[2].get("/metrics").body, series);
}

#[test]
fn a_broker_that_does_not_answer_is_named() {
    let mut cluster = with_one_voter(2, &[]);
    cluster[2].freeze();
    assert_eq!(list(&cluster, "").silent_nodes, [2]);
}
