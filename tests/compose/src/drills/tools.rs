//! The README's calls to the containers.

use anyhow::{Context, ensure};

use crate::cluster::Cluster;
use crate::docker::{command, output};

pub(super) fn create_and_describe(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.raftsman(1, "topic create orders --partitions 3 -c min.insync.replicas=2")?;
    expect(&cluster.raftsman(2, "topic describe orders")?, &["PartitionCount: 3", "ReplicationFactor: 3"])?;
    cluster.raftsman_given(1, "produce orders", "hello\n")?;
    expect(&cluster.raftsman(3, "consume orders --from-beginning --max-messages 1")?, &["hello"])?;
    println!("  the command line works inside the containers");

    output(&mut command(&["grpcurl", "-version"])).context("this part needs grpcurl")?;
    let admin = cluster.admin.addresses[0].to_string();
    let grpcurl = || {
        let (mut grpcurl, credentials) = (command(&["grpcurl"]), &cluster.admin.credentials);
        match credentials.authorities.as_ref().zip(credentials.authorization()) {
            Some((file, login)) => grpcurl.arg("-cacert").arg(file).args(["-H", &format!("authorization: {login}")]),
            None => grpcurl.arg("-plaintext"),
        };
        grpcurl
    };
    let topics = |method: &str, request: &str| {
        let method = format!("raftsman.admin.v1.TopicService/{method}");
        output(grpcurl().args(["-d", request, &admin, &method]))
    };
    let services = output(grpcurl().args([&admin, "list"]))?;
    expect(&services, &["raftsman.admin.v1.ClusterService", "raftsman.admin.v1.TopicService"])?;
    topics("CreateTopic", r#"{"name": "payments", "partitions": 3, "replication_factor": 3}"#)?;
    expect(&topics("DescribeTopic", r#"{"name": "payments"}"#)?, &[r#""name": "payments""#, "leader", "isr"])?;
    println!("  grpcurl lists the services, and creates and describes a topic");
    Ok(())
}

fn expect(output: &str, parts: &[&str]) -> anyhow::Result<()> {
    ensure!(parts.iter().all(|part| output.contains(part)), "expected {parts:?} in:\n{output}");
    Ok(())
}
