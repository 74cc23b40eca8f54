//! The ACLs that the flags of `acl add` and `acl remove` stand for.

use std::collections::BTreeSet;

use anyhow::ensure;
use clap::ArgGroup;
use raftsman_rpc::admin::AclOperation::{
    self, All, Alter, AlterConfigs, ClusterAction, Create, Delete, Describe, DescribeConfigs, IdempotentWrite, Read,
    Write,
};
use raftsman_rpc::admin::AclResourceType::{self, Cluster, Group, Topic, TransactionalId};
use raftsman_rpc::admin::{Acl, AclPermission};

use crate::output::commas;

/// Each flag that takes a value may be repeated.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("who").required(true).multiple(true).args(["allow", "deny"])))]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["operation", "producer", "consumer"])))]
#[command(group(ArgGroup::new("on").required(true).multiple(true).args(["topic", "group", "transactional_id", "cluster"])))]
pub(super) struct AclFlags {
    /// Whom to allow: a user's name, a certificate's subject, or * for everyone
    #[arg(long, value_name = "NAME", value_parser = principal)]
    allow: Vec<String>,
    /// Whom to deny, whatever other ACLs allow
    #[arg(long, value_name = "NAME", value_parser = principal)]
    deny: Vec<String>,
    /// Only for clients at this IP address
    #[arg(long, value_name = "ADDRESS", default_value = "*")]
    host: Vec<String>,
    /// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs or All
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = operation)]
    operation: Vec<AclOperation>,
    /// What a producer needs: Write, Describe and Create on the topics; Write and Describe on the transactional ids
    #[arg(long, requires = "topic")]
    producer: bool,
    /// What a consumer needs: Read and Describe on the topics; Read on the groups
    #[arg(long, requires = "topic", requires = "group")]
    consumer: bool,
    /// A topic, or * for all
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all
    #[arg(long, value_name = "ID")]
    group: Vec<String>,
    /// A producer's transactional.id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// Cover every topic, group and id that starts with the name given
    #[arg(long)]
    prefixed: bool,
}

impl AclFlags {
    pub(super) fn acls(&self) -> anyhow::Result<Vec<Acl>> {
        let cluster = Vec::from_iter(self.cluster.then(String::new));
        let resources = [
            (Topic, &self.topic),
            (Group, &self.group),
            (TransactionalId, &self.transactional_id),
            (Cluster, &cluster),
        ];
        let mut acls = Vec::new();
        for (kind, name) in resources.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name))) {
            let prefixed = self.prefixed && kind != Cluster;
            ensure!(
                !seems_a_pattern(name, prefixed),
                "{name:?} is no pattern\nGive * alone for every name, or the start of the names and --prefixed."
            );
            let resource = Acl { resource_type: kind.into(), resource_name: name.clone(), prefixed, ..Acl::default() };
            for operation in self.operations_on(kind)? {
                acls.extend(self.for_everyone_named(&Acl { operation: operation.into(), ..resource.clone() }));
            }
        }
        Ok(acls)
    }

    fn operations_on(&self, kind: AclResourceType) -> anyhow::Result<BTreeSet<AclOperation>> {
        let (possible, to_produce, to_consume) = operations(kind);
        let roles = [(self.producer, to_produce), (self.consumer, to_consume)];
        let of_roles = roles.into_iter().filter(|(is_given, _)| *is_given).flat_map(|(_, needed)| needed);
        let wanted: BTreeSet<_> = self.operation.iter().chain(of_roles).copied().collect();
        ensure!(
            !wanted.is_empty() && wanted.iter().all(|operation| possible.contains(operation)),
            "a resource of type {kind:?} takes the operations {}\nGive it one of them, in a command of its own.",
            names(possible)
        );
        Ok(wanted)
    }

    fn for_everyone_named(&self, acl: &Acl) -> Vec<Acl> {
        let allowed = self.allow.iter().map(|principal| (AclPermission::Allow, principal));
        let named = allowed.chain(self.deny.iter().map(|principal| (AclPermission::Deny, principal)));
        let from_each_host = |(permission, principal): (AclPermission, &String)| {
            let acl = Acl { permission: permission.into(), principal: principal.clone(), ..acl.clone() };
            self.host.iter().map(move |host| Acl { host: host.clone(), ..acl.clone() })
        };
        named.flat_map(from_each_host).collect()
    }
}

/// Fails for an ACL that the cluster takes, but that does not do what it seems to.
pub(crate) fn check(acl: &Acl) -> Result<(), String> {
    let (kind, (possible, ..)) = (acl.resource_type(), operations(acl.resource_type()));
    if seems_a_pattern(&acl.resource_name, acl.prefixed) {
        Err(format!("{:?} is no pattern; give * alone, or the start of the names as a prefix", acl.resource_name))
    } else if !possible.contains(&acl.operation()) {
        Err(format!("a resource of type {kind:?} takes the operations {}", names(possible)))
    } else {
        Ok(())
    }
}

/// Whether a name would match next to nothing, while it seems to match much.
fn seems_a_pattern(name: &str, prefixed: bool) -> bool {
    name.ends_with('*') && (name != "*" || prefixed)
}

type Operations = &'static [AclOperation];

/// The operations that apply to a kind of resource: all of them, those of a producer, and those of a consumer.
fn operations(kind: AclResourceType) -> (Operations, Operations, Operations) {
    match kind {
        Topic => (
            &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, All],
            &[Write, Describe, Create],
            &[Read, Describe],
        ),
        Group => (&[Read, Delete, Describe, DescribeConfigs, AlterConfigs, All], &[], &[Read]),
        TransactionalId => (&[Write, Describe, All], &[Write, Describe], &[]),
        _ => (&[Create, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite, ClusterAction, All], &[], &[]),
    }
}

pub(crate) fn operation(text: &str) -> Result<AclOperation, String> {
    let (word, all) = (text.trim().replace(['-', '_'], ""), (1..).map_while(|number| number.try_into().ok()));
    let all: Vec<AclOperation> = all.collect();
    let found = all.iter().find(|operation| format!("{operation:?}").eq_ignore_ascii_case(&word));
    found.copied().ok_or_else(|| format!("expected one of {}", names(&all)))
}

fn names(operations: &[AclOperation]) -> String {
    commas(operations.iter().map(|operation| format!("{operation:?}")))
}

/// Parses a principal, with Kafka's `User:` or without.
pub(crate) fn principal(text: &str) -> Result<String, &'static str> {
    let name =
        text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("User")).map_or(text, |(_, name)| name);
    Some(name.trim()).filter(|name| !name.is_empty()).map(|name| format!("User:{name}")).ok_or("expected a name")
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    fn acls(flags: &str) -> anyhow::Result<String> {
        let matches =
            AclFlags::augment_args(Command::default().no_binary_name(true)).get_matches_from(flags.split(' '));
        let show = |acl: &Acl| {
            let Acl { principal, host, resource_name: name, prefixed, .. } = acl;
            let pattern = if *prefixed { "…" } else { "" };
            format!("{:?} {principal}@{host} {:?} {name}{pattern}", acl.permission(), acl.operation())
        };
        Ok(commas(AclFlags::from_arg_matches(&matches)?.acls()?.iter().map(show)))
    }

    #[test]
    fn flags_stand_for_every_combination() {
        for (flags, expected) in [
            (
                "--allow ann --consumer --topic t --group g",
                "Allow User:ann@* Read t,Allow User:ann@* Describe t,Allow User:ann@* Read g",
            ),
            (
                "--allow * --deny user:CN=a,O=b --host ::1 --operation alter-configs --topic t --prefixed",
                "Allow User:*@::1 AlterConfigs t…,Deny User:CN=a,O=b@::1 AlterConfigs t…",
            ),
        ] {
            assert_eq!(acls(flags).unwrap(), expected);
        }
    }

    #[test]
    fn an_acl_that_would_not_do_what_it_seems_to_is_refused() {
        for flags in [
            "--deny ann --operation Write --group g",
            "--allow ann --producer --topic t --group g",
            "--deny ann --operation Read --topic pay*",
            "--deny ann --operation Read --topic * --prefixed",
        ] {
            assert!(acls(flags).is_err(), "{flags}");
        }
    }
}
