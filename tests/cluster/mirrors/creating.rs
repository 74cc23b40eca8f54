//! The check before a move, and getting into a secured source.

use std::fs;

use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{ALL, batch};
use raftsman_tests::{Cluster, until_eq};

use super::{bounds, create, fill, pair, wait_for_status, wait_until_copied, write};
use crate::groups::commit;
use crate::security::{add_acls, add_user, secured, set_password};
use crate::{assert_contains, values};

#[test]
fn a_dry_run_and_a_refused_mirror_change_nothing_and_say_what_is_in_the_way() {
    let (source, target) = pair();
    source.create_topic("free", "1,1", &["message.format.version=2.8"]);
    write(&source, "free", "abc");
    commit(&source, "g", "free", 1);
    source[1].client().call(&set_password("ann", "ann-secret"));
    fill(&source, "taken", "s");
    fill(&target, "taken", "t");

    let plan = target.run(&create(&source, "m --topics free --dry-run"));
    let size = format!("{} B", 3 * batch("a").len());
    assert_contains(&plan.split_whitespace().collect::<Vec<_>>().join(" "), &format!("free 2 3 {size}"));
    for part in ["would copy 1 topic", "1 group", "message.format.version=2.8", "`raftsman user create`: ann"] {
        assert_contains(&plan, part);
    }
    for (line, cause) in [
        (create(&source, "m --dry-run"), "topic taken already exists here"),
        (create(&source, "m"), "topic taken already exists here"),
        (create(&source, "m --topics ("), "no regular expression"),
        (create(&source, "a/b --topics free"), "a mirror's name"),
        (create(&source, "m --source-config absent.properties"), "absent.properties"),
        (create(&target, "m"), "this cluster itself"),
        (format!("mirror create m --source {}", source.ports().spare(1)), "cannot connect"),
        ("mirror promote m".into(), "`raftsman mirror list`"),
    ] {
        assert_contains(&target.try_run(&line).unwrap_err(), cause);
    }
    assert_eq!((bounds(&target, "free"), values(&target, "taken")), (vec![], vec!["t".to_owned()]));

    target.run(&create(&source, "m --topics free|later"));
    assert_contains(&target.try_run(&create(&source, "m --topics none")).unwrap_err(), "mirror m already exists");
    assert_contains(&target.try_run(&create(&source, "other --topics free")).unwrap_err(), "already exists here");
    fill(&target, "later", "t");
    fill(&source, "later", "ss");
    wait_for_status(&target, &["topic later already exists here"]);
    assert_eq!(target[1].client().append("later", batch("still ours")), 1);
}

/// Writes the file with which Kafka's tools would get into `source` as ann.
fn write_properties(source: &Cluster, target: &Cluster, password: &str) {
    let lines = format!(
        "# Für die Tools in C:\\users\n\
         security.protocol=SASL_SSL\n\
         ssl.truststore.type=PEM\n\
         ssl.truststore.location={}\n\
         sasl.mechanism=SCRAM-SHA-512\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
           username=\"ann\" password=\"{password}\";\n\
         request.timeout.ms=20000\n",
        source.credentials().authorities.unwrap().display()
    );
    fs::write(target.path("client.properties"), lines).unwrap();
}

#[test]
fn a_secured_source_is_copied_with_its_acls_and_its_password_is_never_shown() {
    let (source, _) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let (mut target, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    target[1].wrapper = ["env", "RUST_LOG=debug"].map(String::from).into();
    target[1].stop();
    target.start();
    fill(&source, "t", "a");
    add_user(&source, "ann");
    add_acls(
        &source,
        &["allow ann DescribeConfigs topic t", "allow ann Describe topic t", "allow ann Describe cluster"],
    );
    let line = create(&source, "m --acls --source-config client.properties");

    let mut shown = target.try_run(&create(&source, "m")).unwrap_err();
    assert_contains(&shown, "security.protocol");
    for (password, cause) in [("wrong-secret", "password"), ("ann-secret", "must allow the mirror Read")] {
        write_properties(&source, &target, password);
        let refusal = target.try_run(&line).unwrap_err();
        assert_contains(&refusal, cause);
        shown += &refusal;
    }
    add_acls(&source, &["allow ann Read topic t", "allow bob Write topic t"]);
    add_acls(&target, &["allow own Read topic t"]);
    shown += &target.run(&line);
    wait_until_copied(&source, &target, "t");
    let has_acl = |user: &str| target.run("acl list").contains(&format!("User:{user}"));
    until_eq(|| has_acl("bob"), true);
    source.run("acl remove --allow bob --operation Write --topic t");
    add_acls(&source, &["allow eve Write topic t"]);
    until_eq(|| ["bob", "eve", "own"].map(has_acl), [false, true, true]);

    // The brokers hold the secrets, and need no file.
    fs::remove_file(target.path("client.properties")).unwrap();
    target[1].kill();
    write(&source, "t", "b");
    target.start();
    wait_until_copied(&source, &target, "t");

    source[1].client().call(&set_password("ann", "next-secret"));
    target[1].kill();
    target[1].start();
    wait_for_status(&target, &["password"]);
    shown.extend(["mirror status m", "mirror status m -o json", "mirror list -o json"].map(|line| target.run(line)));
    shown.extend(["/", "/metrics"].map(|page| target[1].get(page).body));
    write_properties(&source, &target, "next-secret");
    shown += &target
        .run(&format!("mirror alter m --source {} --source-config client.properties", source[1].kafka_address()));
    write(&source, "t", "c");
    shown += &target.run("mirror promote m");
    let written = target[1].client_as(&add_user(&target, "eve")).unwrap().produce("t", batch("d"), ALL);
    assert_eq!((written.error_code, written.base_offset), (0, 3));

    shown.extend([source[1].log(), target[1].log()]);
    assert_eq!(shown.lines().find(|line| line.contains("-secret")), None);
}
