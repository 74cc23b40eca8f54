//! `raftsman apply` and `raftsman export`.

use std::fs;

use raftsman_rpc::admin::manifest_service_client::ManifestServiceClient;
use raftsman_rpc::admin::{ApplyManifestRequest, Manifest, ManifestTopic};
use raftsman_security::SecurityProtocol;
use raftsman_tests::{Cluster, Credentials};
use tonic::Code;

use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, running};

const EVERYTHING: &str = r#"
[cluster]
configs = { "log.retention.hours" = 36, "min.insync.replicas" = 1 }

[nodes.1]
configs = { log.cleaner.threads = 1 }

[topics."orders.eu"]
partitions = 2
configs = { "retention.ms" = "90d", "cleanup.policy" = "compact,delete", "min.cleanable.dirty.ratio" = "0.50" }

[groups.billing]
configs = { "share.record.lock.duration.ms" = "45s" }

[quotas.user.ann.client_id.app]
producer_byte_rate = "1MiB"

[quotas.ip."::ffff:10.0.0.7"]
connection_creation_rate = 5

[acls.ann]
allow = [{ topic = "orders.", prefixed = true, operations = ["read", "Write"] }, { cluster = true, operations = "Describe" }]
"#;

fn apply_as(cluster: &Cluster, credentials: &Credentials, flags: &str, text: &str) -> Result<String, String> {
    fs::write(cluster.path("cluster.toml"), text).unwrap();
    cluster.try_run_as(credentials, format!("apply cluster.toml {flags}").trim_end())
}

fn apply(cluster: &Cluster, flags: &str, text: &str) -> Result<String, String> {
    apply_as(cluster, &cluster.credentials(), flags, text)
}

/// Runs something that must write no Raft entry, and so no event of the audit trail either.
#[track_caller]
fn changing_nothing<T>(cluster: &Cluster, run: impl FnOnce() -> T) -> T {
    let committed = || cluster.admin().cluster().unwrap().raft.unwrap().commit_index;
    let (before, outcome) = (committed(), run());
    assert_eq!(committed(), before);
    outcome
}

#[track_caller]
fn assert_has_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert_contains(text, part));
}

#[test]
fn a_file_is_applied_once_and_its_export_makes_another_cluster_the_same() {
    let (cluster, other) = (running(1, &[]), running(1, &[]));
    let diff = changing_nothing(&cluster, || apply(&cluster, "--dry-run", EVERYTHING).unwrap());
    assert_has_all(
        &diff,
        &["+ topic orders.eu\n    + partitions = 2\n", "+ retention.ms = 90d", "~ node 1", "+ ACL Allow"],
    );
    assert_contains(&apply(&cluster, "", EVERYTHING).unwrap(), "Applied 9 changes.");

    let export = cluster.run("export");
    let respelt = EVERYTHING
        .replace("\"90d\"", "7776000000")
        .replace("\"compact,delete\"", "['Delete', ' compact']")
        .replace("\"0.50\"", "0.5")
        .replace("\"1MiB\"", "1048576")
        .replace("acls.ann", "acls.'User:ann'");
    changing_nothing(&cluster, || {
        for text in [EVERYTHING, &respelt, &export] {
            assert_contains(&apply(&cluster, "--prune", text).unwrap(), "There is nothing to change.");
        }
        let same = "-p 2 -c retention.ms=2160h -c cleanup.policy=delete,compact --delete-config flush.ms";
        assert_contains(&cluster.run(&format!("topic alter orders.eu {same}")), "so nothing was changed");
        assert_contains(&cluster.try_run("topic alter orders.eu -p 1").unwrap_err(), "can only rise");
        assert_contains(
            &cluster.try_run("topic alter orders.eu --delete-config flush").unwrap_err(),
            "unknown setting",
        );
    });

    let utf16 = format!("\u{feff}{}", export.replace('\n', "\r\n"));
    fs::write(other.path("saved.toml"), Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    other.run("apply saved.toml");
    assert_eq!(other.run("export"), export);

    let changed = apply(&cluster, "", "[topics.'orders.eu']\npartitions = 3\nconfigs.retention.ms = '1h'").unwrap();
    assert_contains(&changed, "~ topic orders.eu\n    ~ partitions = 2 -> 3\n    ~ retention.ms = 90d -> 1h\n");
    assert_contains(&cluster.run("topic describe orders.eu"), "cleanup.policy=compact,delete");
}

#[test]
fn every_problem_is_reported_and_nothing_is_changed() {
    let cluster = running(1, &[]);
    cluster.run("topic create old --partitions 2");
    let text = "[topics]
        fine = {}
        old = { partitions = 1, replication_factor = 2, partitons = 3 }
        wide = { replication_factor = 2, configs = { retention.m = 1, 'segment.bytes' = 'big' } }
        'a.b' = {}
        a_b = {}
        'no/name' = {}
        __consumer_offsets = {}
        [nodes.7]
        configs.log.level = 'warn'
        [cluster]
        configs.num.partitions = 2
        [quotas.ip]
        '::1' = { connection_creation_rate = 1 }
        '0::1' = { connection_creation_rate = 2 }
        [acls.ann]
        allow = [{ topic = 't', host = 'laptop', operations = 'Read' }]";
    let causes = [
        "has 13 problems",
        "line 3: unknown key \"partitons\"",
        "topic old: it has 2 partitions",
        "raftsman reassign",
        "the nearest known one is retention.ms",
        "invalid value \"big\"",
        "needs as many brokers",
        "a_b collides with a.b",
        "topic no/name: ",
        "keeps this topic for itself",
        "node 7 is not in the cluster",
        "cannot be changed while running",
        "ip \"::1\" is given twice",
        "must be an IP address",
    ];
    assert_has_all(&changing_nothing(&cluster, || apply(&cluster, "", text).unwrap_err()), &causes);

    let manifest = Manifest { topics: [("new".into(), ManifestTopic::default())].into(), ..Manifest::default() };
    let stale = ApplyManifestRequest { manifest: Some(manifest), plan_id: "another".into(), ..Default::default() };
    let call = async |channel| ManifestServiceClient::new(channel).apply_manifest(stale).await;
    assert_eq!(changing_nothing(&cluster, || cluster.admin().call(call)).unwrap_err().code(), Code::FailedPrecondition);
}

#[test]
fn only_prune_deletes_and_only_in_the_sections_of_a_whole_file() {
    let cluster = running(1, &[]);
    let bare = cluster.run("export");
    apply(&cluster, "", EVERYTHING).unwrap();
    cluster.run("topic create stray");
    let export = cluster.run("export");
    let only_orders = "[topics.'orders.eu']\nconfigs.retention.ms = '90d'";
    changing_nothing(&cluster, || {
        assert_contains(&apply(&cluster, "", only_orders).unwrap(), "Kept 3 items");
        let forgetful = apply(&cluster, "--prune --dry-run", "[topics.'orders.eu']\n[topics.stray]").unwrap();
        assert_contains(&forgetful, "topic orders.eu: Records older than 36 hours will be deleted.");
        std::fs::write(cluster.path("latin1.toml"), b"# j\xfcrgen\n[acls.\"User:j\xfcrgen\"]").unwrap();
        assert_contains(&cluster.try_run("apply latin1.toml --prune").unwrap_err(), "line 2 is not UTF-8");
        let both = "[cluster]\nconfigs = { 'log.retention.hours' = 720, 'log.retention.ms' = '2d' }";
        assert_contains(&apply(&cluster, "--dry-run", both).unwrap(), "log.retention.hours has no effect");
        let cut = &export[..export.find("[topics.stray]").unwrap()];
        for (text, cause) in [("", "describes nothing"), (cut, "cut off"), ("[topics]", "would delete every one")] {
            assert_contains(&apply(&cluster, "--prune", text).unwrap_err(), cause);
        }
    });

    assert_has_all(&apply(&cluster, "--prune", only_orders).unwrap(), &["- topic stray", "- cleanup.policy"]);
    let left = cluster.run("export");
    assert_has_all(&left, &["[nodes.1]", "[groups.billing]", "[quotas.user.ann", "[acls.\"User:ann\"]", "\"90d\""]);
    assert!(!left.contains("stray") && !left.contains("cleanup.policy"), "{left}");
    apply(&cluster, "--prune --yes", &bare).unwrap();
    assert_eq!(cluster.run("export"), bare);
    assert_contains(&cluster.run("topic list --internal"), "__consumer_offsets");
}

#[test]
fn a_caller_changes_and_sees_only_what_its_acls_allow() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    let (ann, ops) = (add_user(&cluster, "ann"), add_user(&cluster, "ops"));
    add_acls(&cluster, &["allow ann All topic ann…", "allow ann Describe topic shared", "allow ops Alter cluster"]);
    add_acls(&cluster, &["allow ops DescribeConfigs cluster"]);
    let secret = "[nodes.1]\nconfigs.'listener.name.other.ssl.key.password' = 'hunter2'";
    let diff = apply(&cluster, "", &format!("topics = {{ shared = {{}}, private = {{}} }}\n{secret}")).unwrap();
    let export = cluster.run("export");
    assert_contains(&export, "ssl.key.password of node 1, which is secret");
    assert!(!diff.contains("hunter2") && !export.contains("hunter2"));

    changing_nothing(&cluster, || {
        assert_contains(&apply(&cluster, "--prune", "[nodes]").unwrap(), "There is nothing to change.");
        assert_contains(&apply_as(&cluster, &ops, "--dry-run", secret).unwrap_err(), "may not AlterConfigs");
        assert_contains(&apply_as(&cluster, &ops, "--prune", "[acls]").unwrap_err(), "your own right");

        let text = format!(
            "topics = {{ ann1 = {{}}, shared.partitions = 2, bob = {{}} }}\n{}",
            &EVERYTHING[EVERYTHING.find("[groups").unwrap()..]
        );
        let causes = ["may not Alter topic \"shared\"", "topic bob: ", "group \"billing\": ", "quotas: ", "ACLs: "];
        assert_has_all(&apply_as(&cluster, &ann, "", &text).unwrap_err(), &causes);
        let refusal = apply_as(&cluster, &ann, "--prune", "topics.ann1 = {}").unwrap_err();
        assert!(refusal.contains("may not Delete topic \"shared\"") && !refusal.contains("private"), "{refusal}");
    });

    apply_as(&cluster, &ann, "--prune", "topics = { ann1 = {}, shared = {} }").unwrap();
    assert_contains(&cluster.run("topic list"), "private");
    assert_has_all(&cluster.try_run_as(&ann, "export").unwrap_err(), &["some topics", "the ACLs", "--partial"]);
    let partial = cluster.try_run_as(&ann, "export --partial").unwrap();
    assert!(partial.contains("[topics.ann1]") && !partial.contains("private"), "{partial}");
    let file = &partial[partial.find("# Exported").unwrap()..];
    assert_contains(&apply(&cluster, "--prune", file).unwrap_err(), "partial export");
}
