//! Writes a manifest as TOML. The order is fixed and each value has a line, so that a change to the cluster is a small diff.

use std::collections::BTreeMap;

use raftsman_metadata::settings::Configs;
use raftsman_rpc::admin::{
    Acl, AclResourceType, EntityQuotas, ExportManifestResponse, Manifest, ManifestSection, ManifestTopic, QuotaEntity,
};
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use super::read::{PERMISSIONS, RESOURCES};
use super::{FIRST_LINE, FIRST_LINE_OF_PART, LAST_LINE};
use crate::units;

pub(super) fn toml(ExportManifestResponse { manifest, hidden, secrets }: &ExportManifestResponse) -> String {
    let first = if hidden.is_empty() { FIRST_LINE } else { FIRST_LINE_OF_PART };
    let hidden = hidden.iter().map(|what| format!("\n# It lacks {what}."));
    let secrets = secrets.iter().map(|name| format!("\n# It lacks {}, which is secret.", name.escape_debug()));
    let preface = first.to_owned() + &hidden.chain(secrets).collect::<String>();
    let blocks = [preface].into_iter().chain(manifest.iter().flat_map(tables)).chain([LAST_LINE.to_owned()]);
    Vec::from_iter(blocks).join("\n\n")
}

fn tables(manifest: &Manifest) -> Vec<String> {
    let Manifest { cluster, nodes, topics, groups, quotas, acls, .. } = manifest;
    let cluster = (!cluster.is_empty()).then(|| table("cluster", configs(cluster)));
    let nodes = nodes.iter().map(|(id, node)| table(&format!("nodes.{id}"), configs(&node.configs)));
    let groups = groups.iter().map(|(id, group)| table(&format!("groups.{}", key(id)), configs(&group.configs)));
    let by_principal = grouped(acls.iter().map(|acl| (&acl.principal, acl)));
    let sections: [(_, _, Vec<String>); 6] = [
        (ManifestSection::Cluster, "cluster", cluster.into_iter().collect()),
        (ManifestSection::Nodes, "nodes", nodes.collect()),
        (ManifestSection::Topics, "topics", topics.iter().map(|(name, one)| topic(name, one)).collect()),
        (ManifestSection::Groups, "groups", groups.collect()),
        (ManifestSection::Quotas, "quotas", quotas.iter().map(entity).collect()),
        (ManifestSection::Acls, "acls", by_principal.iter().map(|(name, acls)| principal(name, acls)).collect()),
    ];
    // An empty section still says that there is to be nothing of its kind.
    let or_heading = |(section, name, tables): (_, _, Vec<String>)| match tables[..] {
        [] if manifest.sections().any(|whole| whole == section) => vec![table(name, [])],
        _ => tables,
    };
    sections.into_iter().flat_map(or_heading).collect()
}

fn topic(name: &str, topic: &ManifestTopic) -> String {
    let sizes =
        [format!("partitions = {}", topic.partitions), format!("replication_factor = {}", topic.replication_factor)];
    table(&format!("topics.{}", key(name)), sizes.into_iter().chain(configs(&topic.configs)))
}

fn configs(configs: &Configs) -> impl Iterator<Item = String> {
    configs.iter().map(|(name, text)| format!("configs.{} = {}", key(name), value(name, text)))
}

fn entity(EntityQuotas { entity, quotas }: &EntityQuotas) -> String {
    let QuotaEntity { user, client_id, ip } = entity.clone().unwrap_or_default();
    let parts = [("user", user), ("client_id", client_id), ("ip", ip)].into_iter().filter_map(|(part, name)| {
        name.map(|name| if name.is_empty() { format!(".default_{part}") } else { format!(".{part}.{}", key(&name)) })
    });
    let rates = quotas.iter().map(|(name, rate)| format!("{name} = {}", value(name, &rate.to_string())));
    table(&format!("quotas{}", parts.collect::<String>()), rates)
}

fn principal(name: &str, acls: &[&Acl]) -> String {
    let lists = PERMISSIONS.into_iter().filter_map(|(list, permission)| {
        let acls = acls.iter().copied().filter(|acl| acl.permission() == permission);
        let alike = grouped(acls.map(|acl| ((acl.resource_type, &acl.resource_name, acl.prefixed, &acl.host), acl)));
        let rules = String::from_iter(alike.values().map(|acls| format!("  {{ {} }},\n", rule(acls))));
        (!rules.is_empty()).then(|| format!("{list} = [\n{rules}]"))
    });
    table(&format!("acls.{}", key(name)), lists)
}

/// The fields for ACLs that differ only in their operations.
fn rule(acls: &[&Acl]) -> String {
    let first = acls[0];
    let resource = RESOURCES.iter().find(|(_, kind)| *kind == first.resource_type()).map(|(field, kind)| match kind {
        AclResourceType::Cluster => format!("{field} = true"),
        _ => format!("{field} = {}", string(&first.resource_name)),
    });
    let operations = Vec::from_iter(acls.iter().map(|acl| format!("\"{:?}\"", acl.operation())));
    let fields = [
        resource,
        first.prefixed.then(|| "prefixed = true".into()),
        (first.host != "*").then(|| format!("host = {}", string(&first.host))),
        Some(format!("operations = [{}]", operations.join(", "))),
    ];
    Vec::from_iter(fields.into_iter().flatten()).join(", ")
}

fn table(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter([format!("[{heading}]")].into_iter().chain(lines)).join("\n")
}

fn grouped<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

/// A setting's value, with a unit if one is exact, and without quotes if it reads back the same.
fn value(name: &str, text: &str) -> String {
    let is_integer = text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    let is_fraction = text.contains('.') && text.parse::<f64>().is_ok_and(|number| number.to_string() == text);
    match units::with_unit(name, text) {
        Some(with_unit) => string(&with_unit),
        None if is_integer || is_fraction || matches!(text, "true" | "false") => text.to_owned(),
        None => string(text),
    }
}

/// A string on one line, which a change of line endings cannot alter.
fn string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

fn key(name: &str) -> String {
    name.to_toml_key()
}
