//! Share groups by the hundred, and one with hundreds of partitions.

use std::collections::BTreeSet;

use anyhow::ensure;
use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition};
use raftsman_tests::requests::{self, ALL, batch};
use raftsman_tests::shares::{self, ACCEPT, ShareSession};
use raftsman_tests::{until, until_eq};

use super::{append, create_group, session};
use crate::running;

#[test]
fn each_of_200_groups_keeps_its_own_verdicts_through_a_kill() {
    let mut cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    append(&cluster, &["a", "b"]);
    let groups = Vec::from_iter((0..200).map(|number| (format!("g{number}"), number % 2)));
    let mut client = cluster[1].client();
    let topic = client.topic("t").topic_id;
    groups.iter().for_each(|(id, _)| until_eq(|| client.call(&shares::alter_offsets(id, "t", 0)).error_code, 0));

    for is_first in [true, false] {
        let mut members = Vec::from_iter(groups.iter().map(|(id, _)| {
            let mut member = ShareSession::new(cluster[1].client(), id, "m", topic);
            let request = member.fetch_request(9, &[]).with_max_wait_ms(60_000);
            (member.client.send(&request), member)
        }));
        for ((sent, member), (_, accepted)) in members.iter_mut().zip(&groups) {
            let got = shares::deliveries(&member.client.receive(sent).responses[0].partitions[0]);
            let expected = if is_first { vec![0, 1] } else { vec![1 - accepted] };
            assert_eq!(Vec::from_iter(got.iter().map(|one| one.offset)), expected);
            member.acknowledge(&[(if is_first { *accepted } else { 1 - accepted }, ACCEPT)]).unwrap();
        }
        if is_first {
            cluster[1].kill();
            cluster.start();
        }
    }
}

#[test]
fn a_member_with_300_partitions_takes_them_in_turn() {
    const PARTITIONS: i32 = 300;
    let cluster = running(1, &[]);
    cluster.run(&format!("topic create t --partitions {PARTITIONS}"));
    create_group(&cluster, &["share.auto.offset.reset=earliest"]);
    let mut write = requests::produce("t", batch("v"), ALL);
    let template = write.topic_data[0].partition_data[0].clone();
    write.topic_data[0].partition_data = (0..PARTITIONS).map(|index| template.clone().with_index(index)).collect();
    let mut client = cluster[1].client();
    until("every partition has many records", || {
        let written = client.call(&write).responses.remove(0).partition_responses;
        ensure!(written.iter().all(|one| one.error_code == 0 && one.base_offset >= 19), "some have few");
        Ok(())
    });

    let (mut member, mut served, mut taken) = (session(&cluster, "m"), BTreeSet::new(), 0);
    let mut partitions =
        Vec::from_iter((0..PARTITIONS).map(|index| FetchPartition::default().with_partition_index(index)));
    while served.len() < PARTITIONS as usize {
        let mut request = member.fetch_request(10, &[]).with_max_wait_ms(60_000);
        request.topics[0].partitions = std::mem::take(&mut partitions);
        for one in member.client.call(&request).responses.remove(0).partitions {
            assert_eq!((one.error_code, one.acknowledge_error_code), (0, 0));
            for records in one.acquired_records {
                let verdict = AcknowledgementBatch::default()
                    .with_first_offset(records.first_offset)
                    .with_last_offset(records.last_offset)
                    .with_acknowledge_types(vec![ACCEPT]);
                let partition = FetchPartition::default().with_partition_index(one.partition_index);
                partitions.push(partition.with_acknowledgement_batches(vec![verdict]));
                served.insert(one.partition_index);
                taken += records.last_offset + 1 - records.first_offset;
            }
        }
    }
    assert!(taken < 15 * i64::from(PARTITIONS), "the last partition waited for {taken} records of others");
}
