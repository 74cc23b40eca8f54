//! Apache Kafka's own tools, and so its Java clients. These tests are ignored unless they are asked for, and then
//! `KAFKA_HOME` must name an installed Kafka 4.3.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use raftsman_tests::requests::batch;
use raftsman_tests::{Cluster, Reaper, read_all, require, shares, until_eq};
use serde_json::Value;

use crate::drop_in::stores::{self, assert_stores_work, with_pkcs12_stores};
use crate::{assert_contains, values, with_one_voter};

struct Tools {
    home: PathBuf,
    reaper: Reaper,
    cluster: Cluster,
}

impl Tools {
    /// Finds the tools, and starts three nodes for them.
    fn start(settings: &[&str]) -> Self {
        let home = env::var_os("KAFKA_HOME").filter(|home| !home.is_empty());
        let home = home.expect("this test needs KAFKA_HOME to name an installed Apache Kafka").into();
        Self { home, reaper: Reaper::default(), cluster: with_one_voter(3, settings) }
    }

    /// Runs a tool that must succeed, with no complaint, and whose output must have each of the `expected` parts.
    #[track_caller]
    fn check(&self, line: &str, expected: &[&str]) -> String {
        let output = self.try_run(line).unwrap_or_else(|output| panic!("{line} failed: {output}"));
        assert!(!output.contains("Exception") && !output.contains("ERROR"), "{line} complained: {output}");
        expected.iter().for_each(|part| assert_contains(&output, part));
        output
    }

    /// Runs a tool. `BROKER` in the line is a node's address. In the output, each run of blanks becomes one space.
    #[track_caller]
    fn try_run(&self, line: &str) -> Result<String, String> {
        let line = line.replace("BROKER", &self.cluster[2].kafka_address().to_string());
        let (tool, flags) = line.split_once(' ').unwrap();
        let mut command = Command::new(self.home.join(format!("bin/{tool}.sh")));
        command.args(flags.split(' ')).current_dir(self.cluster.path("")).env("LOG_DIR", self.cluster.path("logs"));
        // These options make a JVM cheaper to start.
        command.env("KAFKA_JVM_PERFORMANCE_OPTS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        let mut process = self.reaper.spawn(&mut command, &self.cluster.path("tools.log"));
        let (status, output) = (process.wait(), process.output());
        println!("$ {line}\n{output}");
        let output = output.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect();
        if status.success() { Ok(output) } else { Err(output) }
    }
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn topics_and_configs() {
    let tools = Tools::start(&[]);
    let (topics, configs) = ("kafka-topics --bootstrap-server BROKER", "kafka-configs --bootstrap-server BROKER");
    let create = format!("{topics} --create --topic t --replica-assignment 3:1 --config retention.ms=9000000");
    tools.check(&create, &["Created topic t."]);
    assert_contains(&tools.try_run(&create).unwrap_err(), "already exists");
    tools.check(&format!("{topics} --alter --topic t --partitions 2"), &[]);
    tools.check(&format!("{topics} --list"), &["__consumer_offsets\nt\n"]);

    let change = "--add-config cleanup.policy=[compact,delete] --delete-config retention.ms";
    tools.check(&format!("{configs} --alter --topic t {change}"), &["Completed updating config for topic t."]);
    let described = [
        "PartitionCount: 2 ReplicationFactor: 2 Configs: cleanup.policy=compact,delete",
        "Topic: t Partition: 0 Leader: 3 Replicas: 3,1 Isr: 3,1",
    ];
    assert!(!tools.check(&format!("{topics} --describe --topic t"), &described).contains("retention.ms"));
    let synonyms = "{DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}";
    tools.check(
        &format!("{configs} --describe --topic t"),
        &["cleanup.policy=compact,delete sensitive=false", synonyms],
    );
    let refusal = tools.try_run(&format!("{configs} --alter --topic t --add-config retention.ms=soon")).unwrap_err();
    assert_contains(&refusal, r#"invalid value "soon" for retention.ms"#);

    tools.check(&format!("{configs} --alter --broker-defaults --add-config log.retention.ms=7000000"), &["Completed"]);
    tools.check(&format!("{configs} --alter --broker 2 --add-config message.max.bytes=5000"), &["Completed"]);
    let effective =
        ["DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=7000000", "DYNAMIC_BROKER_CONFIG:message.max.bytes=5000"];
    tools.check(&format!("{configs} --describe --broker 2 --all"), &effective);

    tools.check(&format!("{topics} --delete --topic t"), &[]);
    until_eq(|| tools.cluster[3].replica("t-0").directory.exists(), false);
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn transactions_are_written_listed_and_decoded() {
    let tools = Tools::start(&["transaction.state.log.num.partitions=1"]);
    tools.cluster.create_topic("t", "1:2:3", &[]);
    let load = "--num-records 50 --record-size 10 --throughput 100 --transactional-id x --transaction-duration-ms 100";
    let producer = format!("kafka-producer-perf-test --topic t {load} --bootstrap-server BROKER");
    tools.check(&producer, &["50 records sent"]);
    until_eq(|| read_all(&tools.cluster, "t", 0).len(), 50);
    until_eq(|| tools.cluster.run("transaction describe x").contains("CompleteCommit"), true);

    let transactions = "kafka-transactions --bootstrap-server BROKER";
    tools.check(&format!("{transactions} list"), &["\nx ", " CompleteCommit"]);
    tools.check(&format!("{transactions} list --transactional-id-pattern [xy]"), &["\nx "]);
    assert!(!tools.check(&format!("{transactions} list --transactional-id-pattern y.*"), &[]).contains("\nx "));
    // The last marker began an epoch, which has no sequence number yet.
    tools.check(&format!("{transactions} describe-producers --topic t --partition 0"), &[" 0 -1 ", " None"]);
    let dump = |partition: &str| format!("kafka-dump-log --files node1/{partition}/{:020}.log", 0);
    // Only under `transaction.version` 2 does a producer that was never restarted get beyond its first epoch.
    let marker = ["endTxnMarker: COMMIT coordinatorEpoch: 0", "producerEpoch: 1 "];
    tools.check(&format!("{} --print-data-log", dump("t-0")), &marker);
    let prepared_commit = r#""transactionStatus":2,"transactionPartitions":[{"topic":"t","partitionIds":[0]}]"#;
    let decoded = [r#""transactionalId":"x""#, prepared_commit];
    tools.check(&format!("{} --transaction-log-decoder", dump("__transaction_state-0")), &decoded);
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn a_group_reads_what_the_verifiable_producer_wrote_and_is_reset() {
    let tools = Tools::start(&[]);
    tools.cluster.create_topic("t", "1:2:3", &["min.insync.replicas=2"]);
    let events = tools.check("kafka-verifiable-producer --bootstrap-server BROKER --topic t --max-messages 100", &[]);
    let events = events.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let sent = events.filter(|event| event["name"] == "producer_send_success");
    let placed: Vec<_> = sent.map(|event| (event["offset"].clone(), event["value"].clone())).collect();
    assert_eq!(placed, (0..100).map(|number| (number.into(), number.to_string().into())).collect::<Vec<_>>());

    let consumer = "kafka-console-consumer --bootstrap-server BROKER --topic t --group g --from-beginning";
    // The tool's usual five seconds are too few for a JVM on a busy machine.
    let groups = "kafka-consumer-groups --bootstrap-server BROKER --timeout 50000";
    let read = |first: i32, count: i32| {
        let output =
            tools.check(&format!("{consumer} --max-messages {count}"), &[&format!("total of {count} messages")]);
        let values: Vec<i32> = output.lines().filter_map(|line| line.parse().ok()).collect();
        assert_eq!(values, Vec::from_iter(first..first + count));
    };
    read(0, 60);
    tools.check(&format!("{groups} --describe --group g"), &["has no active members", "g t 0 60 100 40 - - -"]);
    read(60, 10);
    tools.check(&format!("{groups} --reset-offsets --group g --topic t --shift-by -50 --execute"), &["g t 0 20"]);
    read(20, 80);

    let member = tools.cluster.spawn("consume t --group g");
    until_eq(|| tools.cluster.run("group describe g").contains("State: Stable"), true);
    tools.check(&format!("{groups} --list --state"), &["g Stable"]);
    tools.check(&format!("{groups} --describe --group g"), &["g t 0 100 100 0 raftsman-", "127.0.0.1 raftsman"]);
    drop(member);
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn a_group_of_the_consumer_protocol_reads_commits_and_resumes() {
    let tools = Tools::start(&[]);
    tools.cluster.create_topic("t", "1:2:3", &[]);
    let mut client = tools.cluster[1].client();
    (0..10).for_each(|number| _ = client.append("t", batch(number.to_string())));
    let consumer = "kafka-console-consumer --bootstrap-server BROKER --topic t --group g --from-beginning";
    for expected in [0..6, 6..9] {
        let line = format!("{consumer} --command-property group.protocol=consumer --max-messages {}", expected.len());
        let values: Vec<i32> = tools.check(&line, &[]).lines().filter_map(|line| line.parse().ok()).collect();
        assert_eq!(values, Vec::from_iter(expected));
    }
    let groups = "kafka-consumer-groups --bootstrap-server BROKER --timeout 50000";
    tools.check(&format!("{groups} --list --type"), &["g Consumer"]);
    tools.check(&format!("{groups} --describe --group g"), &["g t 0 9 10 1 - - -"]);
    tools.check("kafka-groups --bootstrap-server BROKER --list", &["g Consumer consumer"]);
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn a_share_group_accepts_releases_and_rejects_and_is_administered() {
    let tools = Tools::start(&[]);
    tools.cluster.create_topic("t", "1:2:3", &[]);
    tools.cluster.create_topic("dlq.t", "2:3:1", &["errors.deadletterqueue.group.enable=true"]);
    let configs = "share.auto.offset.reset=earliest,errors.deadletterqueue.topic.name=dlq.t";
    let alter = "kafka-configs --bootstrap-server BROKER --alter --entity-type groups --entity-name g --add-config";
    tools.check(&format!("{alter} {configs},errors.deadletterqueue.copy.record.enable=true"), &["Completed"]);
    let mut client = tools.cluster[1].client();
    (0..5).for_each(|number| _ = client.append("t", batch(number.to_string())));

    let consumer = "kafka-console-share-consumer --bootstrap-server BROKER --topic t --group g \
        --formatter-property print.delivery=true --command-property max.poll.records=1";
    let read = |flags: &str, expected: &str| tools.check(&format!("{consumer} --max-messages {flags}"), &[expected]);
    read("2", "Delivery:1 0\nDelivery:1 1\n");
    read("1 --release", "Delivery:1 2\n");
    read("1 --reject", "Delivery:2 2\n");
    until_eq(|| values(&tools.cluster, "dlq.t"), ["2"]);

    let groups = "kafka-share-groups --bootstrap-server BROKER --timeout 50000";
    tools.check(&format!("{groups} --list --state"), &["g Empty"]);
    tools.check(&format!("{groups} --describe --group g"), &["g t 0 3 2"]);
    let mut coordinator = tools.cluster.coordinator("g").client();
    coordinator.call(&shares::heartbeat("g", "worker", "t"));
    tools.check(&format!("{groups} --describe --group g --members"), &["g worker /127.0.0.1 raftsman 1 t:0"]);
    tools.check(&format!("{groups} --describe --group g --state"), &["Stable 1"]);
    coordinator.call(&shares::heartbeat("g", "worker", "t").with_member_epoch(-1));

    tools.check(&format!("{groups} --reset-offsets --group g --topic t --to-earliest --execute"), &["g t 0 0"]);
    read("1", "Delivery:1 0\n");
    tools.check(&format!("{groups} --delete-offsets --group g --topic t"), &["t Successful"]);
    tools.check(&format!("{groups} --delete --group g"), &["was successful"]);
    assert!(!tools.check("kafka-groups --bootstrap-server BROKER --list", &[]).contains("Share"));
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn features_the_quorum_disks_and_offsets_are_described() {
    let tools = Tools::start(&[]);
    tools.cluster.create_topic("t", "1:2:3", &[]);
    tools.cluster[1].client().append("t", batch("v"));
    let features = [
        "share.version SupportedMinVersion: 1 SupportedMaxVersion: 1 FinalizedVersionLevel: 1",
        "FinalizedVersionLevel: 4.3-IV0",
    ];
    tools.check("kafka-features --bootstrap-server BROKER describe", &features);
    tools.check("kafka-metadata-quorum --bootstrap-server BROKER describe --status", &["LeaderId: 1"]);
    tools.check("kafka-log-dirs --bootstrap-server BROKER --describe --topic-list t", &[r#""partition":"t-0""#]);
    tools.check("kafka-get-offsets --bootstrap-server BROKER --topic t --time latest", &["t:0:1"]);
    // Nothing of a topic that is not tiered waits to be uploaded.
    let pending = "kafka-get-offsets --bootstrap-server BROKER --topic t --time earliest-pending-upload";
    assert!(!tools.check(pending, &[]).contains("t:0:"));
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn the_perf_test_writes_in_every_codec_and_dump_log_reads_it() {
    const RECORDS: usize = 500;
    let mut tools = Tools::start(&[]);
    tools.cluster.create_topic("t", "1:2:3", &["min.insync.replicas=2"]);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let load = format!("--num-records {RECORDS} --record-size 100 --throughput -1");
        let producer = format!("--bootstrap-server BROKER --command-property compression.type={codec}");
        tools.check(
            &format!("kafka-producer-perf-test --topic t {load} {producer}"),
            &[&format!("{RECORDS} records sent")],
        );
    }
    let written = read_all(&tools.cluster, "t", 0);
    assert_eq!(written.len(), codecs.len() * RECORDS);

    // A stop writes the indexes out.
    tools.cluster[3].stop();
    let replica = tools.cluster[3].replica("t-0");
    let [log, index, times] = ["log", "index", "timeindex"].map(|kind| replica.files(kind)[0].display().to_string());
    let dump = tools.check(&format!("kafka-dump-log --print-data-log --files {log}"), &["Log starting offset: 0"]);
    codecs.iter().for_each(|codec| assert_contains(&dump, &format!("compresscodec: {codec}")));
    assert!(!dump.contains("isvalid: false") && !dump.contains("invalid bytes") && !dump.contains("Non-consecutive"));
    let dumped: Vec<_> = dump.lines().filter_map(|line| Some(line.split_once(" payload: ")?.1)).collect();
    assert!(written.iter().map(|entry| &entry.value).eq(dumped), "librdkafka read other records");

    let indexes = tools.check(&format!("kafka-dump-log --files {index},{times}"), &[" position: ", "timestamp: "]);
    assert!(!indexes.contains("ismatch") && !indexes.contains("Found ") && !indexes.contains("not found"), "{indexes}");
}

#[test]
#[ignore = "needs Apache Kafka, in KAFKA_HOME"]
fn a_reassignment_keeps_to_its_throttle_and_verify_clears_it() {
    let tools = Tools::start(&["replica.fetch.max.bytes=1000"]);
    let (cluster, reassign) = (&tools.cluster, "kafka-reassign-partitions --bootstrap-server BROKER");
    cluster.create_topic("t", "1:2", &[]);
    let mut client = cluster[1].client();
    (0..10).for_each(|_| _ = client.append("t", batch([0; 100_000])));

    fs::write(cluster.path("topics.json"), r#"{"version":1,"topics":[{"topic":"t"}]}"#).unwrap();
    let generate = format!("{reassign} --generate --topics-to-move-json-file topics.json --broker-list 2,3");
    let plans = tools.check(&generate, &[r#"{"topic":"t","partition":0,"replicas":[1,2],"#, "Proposed partition"]);
    fs::write(cluster.path("moves.json"), plans.lines().rfind(|line| line.starts_with('{')).unwrap()).unwrap();

    let moves = format!("{reassign} --reassignment-json-file moves.json");
    let started = ["throttle limit was set to 1 B/s", "Successfully started partition reassignment for t-0"];
    tools.check(&format!("{moves} --execute --throttle 1"), &started);
    tools.check(&format!("{reassign} --list"), &["t-0: replicas: ", "adding: 3. removing: 1."]);
    tools.check(&format!("{moves} --verify"), &["Reassignment of partition t-0 is still in progress."]);
    assert!(cluster[3].replica("t-0").headers().len() < 10);

    tools.check(&format!("{moves} --execute --additional --throttle 50000000"), &["was set to 50000000 B/s"]);
    until_eq(|| cluster.admin().reassignments().len(), 0);
    let done = ["Reassignment of partition t-0 is completed.", "Clearing broker-level", "Clearing topic-level"];
    tools.check(&format!("{moves} --verify"), &done);
    assert_eq!((cluster.partition("t").isr, cluster[3].replica("t-0").headers().len()), (vec![2, 3], 10));
    let throttles = ["--topic t", "--entity-type brokers"].map(|entity| {
        tools.check(&format!("kafka-configs --bootstrap-server BROKER --describe {entity}"), &["configs for"])
    });
    assert!(!throttles.concat().contains("throttled"), "{throttles:?}");
}

#[test]
#[ignore = "needs openssl and Java's keytool"]
fn keytools_jks_stores_serve_a_node_a_command_and_a_mirror() {
    require("keytool -help");
    let cluster = with_pkcs12_stores(" -name own");
    for name in ["node", "operator"] {
        let from = format!("-srckeystore {name}.p12 -srcstorepass store-secret -srcalias own");
        let to =
            format!("-destkeystore {name}.jks -deststoretype JKS -deststorepass store-secret -destkeypass key-secret");
        stores::run(&cluster, &format!("keytool -importkeystore {from} {to}"));
    }
    let to = "-keystore ca.jks -storetype JKS -storepass trust-secret";
    stores::run(&cluster, &format!("keytool -importcert -noprompt -file certificates/ca.pem {to}"));
    let own = ["ssl.keystore.location=OWN.jks", "ssl.keystore.password=store-secret", "ssl.key.password=key-secret"];
    let trusted = ["ssl.truststore.location=CA.jks", "ssl.truststore.password=trust-secret"];
    assert_stores_work(cluster, &[&own[..], &trusted].concat());
}
