//! What Helm makes of good values and of bad ones.

use std::path::Path;

use anyhow::ensure;

use super::release::{CHART, expect, expect_refusal};
use crate::docker::{command, in_repository, output, output_given};

const SECURED: &str = "--values tests/compose/kubernetes/secured.yml";

/// Values that no other part installs, and what their objects must hold.
const GOOD: &[(&str, &str)] = &[
    ("--set brokers.replicas=5", concat!("image: \"raftsman:", env!("CARGO_PKG_VERSION"), "\"")),
    ("--set brokers.storage.className=fast,spread.zones=none,spread.hosts=none", "storageClassName: \"fast\""),
    ("--set ipFamily=IPv6", "--peer-listen=[::]:9192"),
    ("--set rackFrom=pod", "RAFTSMAN_RACK, valueFrom"),
    ("--set rackFrom=none --set-json settings={\"broker.rack\":\"r\"}", "--set=broker.rack=r"),
    ("--set auth.admin.secretName=a,serviceAccount.create=false,rbac.create=false", "INTERNAL:SASL_PLAINTEXT"),
    ("--set tls.secretName=t,image.pullSecrets={p},priorityClassName=high", "ADMIN:SSL,CONTROLLER:SSL"),
    (
        "--set external.enabled=true,external.allowInsecure=true --set-literal external.host=k{id}.example \
         --set-literal external.annotations.name=k{id}.example",
        "{\"name\":\"k2.example\"}",
    ),
];

/// Values that must be refused, and the cause that the error must name.
const BAD: &[(&str, &str)] = &[
    ("--set replicas=3", "replicas"),
    ("--set brokers.replicas=0", "replicas"),
    ("--set brokers.storage.size=lots", "size"),
    ("--set controllers.replicas=2", "1, 3, 5, 7"),
    ("--set spread.zones=always", "required"),
    ("--set settings.min.insync.replicas=2", "settings"),
    ("--set fullnameOverride=1st", "fullnameOverride"),
    ("--set-json settings={\"node.id\":1}", "the chart sets node.id itself"),
    ("--set-json settings={\"ssl.key.password\":\"p\"}", "may hold a secret"),
    ("--set-json settings={\"broker.rack\":\"r\"}", "set rackFrom to none"),
    ("--set-json settings={\"log.retention.ms\":9223372036854775807}", "Put it in quotes"),
    ("--set rackFrom=pod,spread.zoneLabel=rack", "Use rackFrom=node"),
    ("--set external.enabled=true,tls.secretName=t", "without both TLS and logins"),
    ("--set external.enabled=true,external.allowInsecure=true,external.host=k.example", "must hold {id}"),
    ("--set auth.users[0].name=ann,auth.users[0].secretName=s", "Set auth.admin.secretName"),
    ("--set auth.admin.secretName=a,auth.users[0].name=admin,auth.users[0].secretName=s", "already a user"),
    ("--set auth.admin.secretName=a,serviceMonitor.enabled=true", "serviceMonitor.user must name"),
    (
        "--set auth.admin.secretName=a,auth.users[0].name=ann,auth.users[0].secretName=s \
         --set auth.users[0].acls[0].consumer=true,auth.users[0].acls[0].topics={t}",
        "consumer needs topics and groups",
    ),
];

pub(super) fn lint_and_refuse(_: &Path) -> anyhow::Result<()> {
    helm("lint --strict", "")?;
    helm("lint --strict", SECURED)?;
    expect(&helm("show chart", "")?, concat!("\nversion: ", env!("CARGO_PKG_VERSION")))?;
    for (options, part) in GOOD {
        let objects = helm("template raftsman", options)?;
        expect(&objects, part)?;
        output_given(
            &mut command(&["kubectl", "create", "--dry-run=server", "--validate=strict", "-f", "-"]),
            &objects,
        )?;
    }
    let unprivileged = helm("template raftsman", "--set rackFrom=pod")?;
    ensure!(!unprivileged.contains("ClusterRole"), "a rack from the pod's label needs no rights:\n{unprivileged}");
    BAD.iter().try_for_each(|(options, cause)| expect_refusal(helm("template raftsman", options), cause))?;
    println!("  the API server takes {} sets of values, and Helm refuses {} bad ones", GOOD.len(), BAD.len());
    Ok(())
}

fn helm(verb: &str, options: &str) -> anyhow::Result<String> {
    let mut helm = command(&["helm"]);
    output(helm.args(verb.split(' ')).arg(CHART).args(options.split_whitespace()).current_dir(in_repository("")))
}
