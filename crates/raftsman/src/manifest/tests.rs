use raftsman_rpc::admin::{ExportManifestResponse, Manifest};

use super::{read, write};

const EXPORT: &str = r#"# Exported by raftsman. Keep the line that ends the export, which shows that it is whole.

[cluster]
configs."errors.deadletterqueue.topic.name.prefix" = "007"
configs."log.retention.ms" = "36h"

[nodes]

[topics."orders.eu"]
partitions = 12
replication_factor = 3
configs."min.cleanable.dirty.ratio" = 0.25
configs.preallocate = true
configs."retention.bytes" = -1
configs."retention.ms" = 1001
configs."segment.bytes" = "1GiB"

[groups."a\nb"]
configs."share.auto.offset.reset" = "earliest"

[quotas.default_ip]
connection_creation_rate = 1024

[quotas.user.ann.default_client_id]
producer_byte_rate = "10MiB"
request_percentage = 12.5

[acls."User:CN=ann,O=x"]
allow = [
  { topic = "a\"b", prefixed = true, host = "::1", operations = ["Read", "DescribeConfigs"] },
  { cluster = true, operations = ["Describe"] },
]

# End of the export."#;

fn manifest(text: &str) -> Manifest {
    let file = read::file(text).unwrap();
    assert_eq!(file.problems, [""; 0]);
    file.manifest
}

#[test]
fn an_export_reads_back_as_it_was_written() {
    let manifest = manifest(EXPORT);
    assert_eq!(manifest.topics["orders.eu"].configs["segment.bytes"], "1073741824");
    assert_eq!(write::toml(&ExportManifestResponse { manifest: Some(manifest), ..Default::default() }), EXPORT);
}

#[test]
fn an_export_that_is_cut_off_anywhere_is_noticed() {
    assert_eq!(read::file(EXPORT).unwrap().incomplete, None);
    for length in 0..EXPORT.len() {
        assert!(!read::file(&EXPORT[..length]).is_ok_and(|file| file.incomplete.is_none()), "{length}");
    }
}

#[test]
fn every_spelling_gives_the_same_manifest() {
    let plain =
        "[topics.t]\nreplication_factor = 3\nconfigs = { 'retention.ms' = '7776000000', 'cleanup.policy' = 'a,b' }";
    for text in [
        "[topics.t]\r\nreplication-factor = '3'\r\nconfigs = { retention.ms = '90d', cleanup.policy = ['a', 'b'] }\r\n",
        "[Topics.' t']\nReplication_Factor = 3\n[Topics.' t'.configs]\n'Retention.MS ' = 7_776_000_000\ncleanup.policy = 'a,b'",
        "topics.t.replication_factor = 3.0\ntopics.t.configs = { retention.ms = ' 90 Days ', cleanup.policy = 'a,b' }",
    ] {
        assert_eq!(manifest(text), manifest(plain), "{text}");
    }
}

#[test]
fn every_problem_is_named_with_its_line() {
    let lines = [
        ("[topics.orders.eu]", "needs quotes, as in \"orders.eu\""),
        ("[topics.a]", ""),
        ("partitons = 3", "the nearest known one is partitions"),
        ("replication_factor = 0", "at least 1"),
        ("retention.ms = 5", "configs.\"retention.ms\""),
        ("configs = { 'flush.ms' = 1, Flush.ms = 2 }", "flush.ms is given twice"),
        ("[topics.b]", ""),
        ("partitions = 1", ""),
        ("partitions = 2", "partitions is given twice"),
        ("configs = 'x'", "must be a table"),
        ("[acl]", "the nearest known one is acls"),
        ("[nodes.one]", "expected a node id"),
        ("[quotas.user.ann]", ""),
        ("producer_byte_rate = 'fast'", "is no size"),
        ("[acls.ann]", ""),
        ("allow = [{ topic = 't', operations = ['Fly'] },", "expected one of All"),
        ("  { topic = ['t', 'u'], operations = 'Read' },", "must be a string"),
        ("  { topic = 't', group = 'g', operations = 'Read' }]", "exactly one of"),
    ];
    let problems = read::file(&lines.map(|(line, _)| line).join("\n")).unwrap().problems;
    let expected = Vec::from_iter((1..).zip(lines).filter(|(_, (_, cause))| !cause.is_empty()));
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, (number, (_, cause))) in problems.iter().zip(expected) {
        assert!(problem.starts_with(&format!("line {number}: ")) && problem.contains(cause), "{problem}");
    }
}

#[test]
fn text_that_is_no_toml_is_explained_but_not_quoted() {
    let error = read::file("[nodes.1]\nconfigs.password = hunter2").err().unwrap().to_string();
    assert!(error.starts_with("line 2 is not valid TOML") && !error.contains("hunter2"), "{error}");
    let error = read::file("[topics.t]\npartitions =\u{a0}3").err().unwrap().to_string();
    assert!(error.contains("it holds \\u{a0}"), "{error}");
}
