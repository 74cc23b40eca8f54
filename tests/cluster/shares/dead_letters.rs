//! Dead-letter topics.

use raftsman_records::Batches;
use raftsman_tests::Cluster;
use raftsman_tests::requests::{self, BROKER};
use raftsman_tests::shares::{ACCEPT, REJECT, RELEASE};

use super::{append, create_group, receive, receive_whole, session, wait_for_position};
use crate::running;

const TOPIC: &str = "errors.deadletterqueue.topic.name=dlq.t";
const COPY: &str = "errors.deadletterqueue.copy.record.enable=true";
const ENABLE: &str = "errors.deadletterqueue.group.enable=true";

/// Each dead letter as its key, its value and its headers.
fn dead_letters(cluster: &Cluster) -> Vec<String> {
    let (fetched, mut all) = (cluster.leader("dlq.t").client().fetch("dlq.t", 0), Vec::new());
    let show = |bytes: Option<&[u8]>| bytes.map_or("-".into(), |bytes| String::from_utf8_lossy(bytes).into_owned());
    for batch in Batches::new(fetched.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        let mut records = batch.records();
        while let Some(record) = records.next_record().unwrap() {
            let headers = record.headers.map(|(name, value)| format!("{}={}", show(Some(name)), show(value)));
            all.push(format!("{} {} {}", show(record.key), show(record.value), Vec::from_iter(headers).join(" ")));
        }
    }
    all
}

fn context(offset: i64, deliveries: i16, message: &str) -> String {
    let fields = format!("topic=t partition=0 offset={offset} group=g delivery.count={deliveries}");
    let fields = fields.split(' ').map(|field| format!("__dlq.errors.{field} "));
    format!("{}__dlq.errors.message=Offset {message}.", String::from_iter(fields))
}

#[test]
fn a_record_that_is_rejected_or_out_of_deliveries_is_copied_with_its_origin_and_cause() {
    let cluster = running(3, &[]);
    cluster.create_topic("t", "1:2:3", &[]);
    cluster.create_topic("dlq.t", "2:3:1", &[ENABLE, "max.message.bytes=100"]);
    create_group(&cluster, &[TOPIC, COPY, "share.delivery.count.limit=2"]);
    append(&cluster, &["good", "bad", "poison"]);
    let mut member = session(&cluster, "m");
    receive(&mut member);
    member.acknowledge(&[(0, ACCEPT), (1, REJECT), (2, RELEASE)]).unwrap();
    assert_eq!(receive(&mut member), ["poison 2"]);
    member.acknowledge(&[(2, RELEASE)]).unwrap();
    wait_for_position(&cluster, (3, 0));
    let rejected = format!("key bad own=- {}", context(1, 1, "rejected by client"));
    let exhausted = format!("key poison own=- {}", context(2, 2, "delivery count exceeded the threshold"));
    assert_eq!(dead_letters(&cluster), [rejected, exhausted]);
}

#[test]
fn dead_letters_wait_for_their_topic_through_a_restart_and_with_no_member() {
    let mut cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    create_group(&cluster, &[TOPIC]);
    append(&cluster, &["bad"]);
    let mut member = session(&cluster, "m");
    receive(&mut member);
    member.acknowledge(&[(0, REJECT)]).unwrap();
    cluster[1].wait_for_log(r#"keeps its dead letters in flight, because topic "dlq.t" does not exist"#);
    cluster.create_topic("dlq.t", "1", &[]);
    cluster[1].wait_for_log("does not have errors.deadletterqueue.group.enable=true");
    cluster.run(&format!("topic alter dlq.t --config {ENABLE} --config cleanup.policy=compact"));
    cluster[1].wait_for_log("is compacted");
    cluster[1].kill();
    cluster[1].start();
    wait_for_position(&cluster, (0, 1));
    cluster.run("topic alter dlq.t --config cleanup.policy=delete");
    wait_for_position(&cluster, (1, 0));
    assert_eq!(dead_letters(&cluster), [format!("- - {}", context(0, 1, "rejected by client"))]);
}

#[test]
fn many_dead_letters_all_reach_a_topic_that_is_created_for_them() {
    let cluster = running(1, &[]);
    let allowed = requests::alter_configs(BROKER, "", &["errors.deadletterqueue.auto.create.topics.enable=true"]);
    assert_eq!(cluster[1].client().call(&allowed).responses[0].error_code, 0);
    cluster.create_topic("t", "1", &[]);
    create_group(&cluster, &[TOPIC, COPY]);
    let values = Vec::from_iter((0..3000).map(|number| format!("{number:0500}")));
    values.chunks(700).for_each(|chunk| append(&cluster, &Vec::from_iter(chunk.iter().map(String::as_str))));
    let (mut member, mut left) = (session(&cluster, "m"), values.len());
    while left > 0 {
        let verdict = |offset| (offset, if offset % 3 == 0 { ACCEPT } else { REJECT });
        let verdicts = Vec::from_iter(receive_whole(&mut member).iter().map(|one| verdict(one.offset)));
        member.acknowledge(&verdicts).unwrap();
        left -= verdicts.len();
    }
    wait_for_position(&cluster, (3000, 0));
    let rejected = values.iter().enumerate().filter(|(offset, _)| offset % 3 != 0).map(|(_, value)| value.clone());
    assert!(crate::values(&cluster, "dlq.t").into_iter().eq(rejected));
}
