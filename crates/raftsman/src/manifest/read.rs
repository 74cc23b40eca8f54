//! Reads a file into a manifest. What needs a cluster to check is left to the cluster.

use std::collections::BTreeMap;

use anyhow::bail;
use raftsman_metadata::quota::QuotaKind;
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_rpc::admin::{
    Acl, AclPermission, AclResourceType, EntityQuotas, Manifest, ManifestConfigs, ManifestSection, ManifestTopic,
    QuotaEntity,
};
use toml::de::{DeTable, DeValue};

use super::document::{Entry, Walk, twice};
use super::{FIRST_LINE, FIRST_LINE_OF_PART, LAST_LINE};
use crate::{acl, arguments, quota, units};

/// The key that names each kind of resource in an ACL.
pub(super) const RESOURCES: [(&str, AclResourceType); 4] = [
    ("topic", AclResourceType::Topic),
    ("group", AclResourceType::Group),
    ("transactional_id", AclResourceType::TransactionalId),
    ("cluster", AclResourceType::Cluster),
];
pub(super) const PERMISSIONS: [(&str, AclPermission); 2] =
    [("allow", AclPermission::Allow), ("deny", AclPermission::Deny)];

const SECTIONS: [(&str, ManifestSection); 6] = [
    ("cluster", ManifestSection::Cluster),
    ("nodes", ManifestSection::Nodes),
    ("topics", ManifestSection::Topics),
    ("groups", ManifestSection::Groups),
    ("quotas", ManifestSection::Quotas),
    ("acls", ManifestSection::Acls),
];

/// What web pages and word processors put in place of spaces and quotes.
const PASTED: &str = "\u{a0}\u{200b}\u{feff}‘’“”";

pub(super) struct File {
    /// All that could be read.
    pub(super) manifest: Manifest,
    pub(super) problems: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// Why the file seems to lack something that its author meant it to have.
    pub(super) incomplete: Option<&'static str>,
}

struct Reader {
    walk: Walk,
    manifest: Manifest,
    warnings: Vec<String>,
}

/// Fails only if the text is no TOML.
pub(super) fn file(text: &str) -> anyhow::Result<File> {
    let (mut walk, (root, errors)) = (Walk::new(text), DeTable::parse_recoverable(text));
    // An error does not quote its line, which may hold a secret.
    for error in errors {
        let span = error.span().unwrap_or_default();
        if error.message() != "duplicate key" {
            let number = walk.line_at(span.start);
            let pasted = text.lines().nth(number - 1).and_then(|line| line.chars().find(|c| PASTED.contains(*c)));
            let advice =
                pasted.map(|c| format!("; it holds {}, which only looks like a space or a quote", c.escape_unicode()));
            bail!("line {number} is not valid TOML: {}{}", error.message(), advice.unwrap_or_default());
        }
        walk.problem_at(span.start, twice(&text[span]));
    }
    // A garbled name would be created, and the real one pruned.
    let is_garbled = |line: &str| !line.trim_start().starts_with('#') && line.contains(char::REPLACEMENT_CHARACTER);
    if let Some(index) = text.lines().position(is_garbled) {
        bail!("line {} is not UTF-8; save the file as UTF-8", index + 1);
    }
    let mut reader = Reader { walk, manifest: Manifest::default(), warnings: Vec::new() };
    reader.sections(Entry::root(&DeValue::Table(root.into_inner())));
    let Reader { walk, manifest, warnings } = reader;
    Ok(File { incomplete: incomplete(text, &manifest), manifest, problems: walk.finish(), warnings })
}

fn incomplete(text: &str, manifest: &Manifest) -> Option<&'static str> {
    let has_line = |wanted| text.lines().any(|line| line.trim() == wanted);
    if manifest.sections.is_empty() {
        Some("the file describes nothing")
    } else if has_line(FIRST_LINE_OF_PART) {
        Some("the file's first line says that it is a partial export")
    } else if has_line(FIRST_LINE) && !has_line(LAST_LINE) {
        Some("the file begins as an export does, but is cut off before its last line, \"# End of the export.\"")
    } else {
        None
    }
}

impl Reader {
    fn sections(&mut self, root: Entry) {
        let given = self.walk.fields(root, &SECTIONS.map(|(name, _)| name), |_| None);
        for (name, section) in SECTIONS {
            let Some(&entry) = given.get(name) else { continue };
            self.manifest.push_sections(section);
            match section {
                ManifestSection::Cluster => self.manifest.cluster = self.only_configs(entry, Scope::Cluster).configs,
                ManifestSection::Nodes => self.each(entry, Self::node),
                ManifestSection::Topics => self.each(entry, Self::topic),
                ManifestSection::Groups => self.each(entry, Self::group),
                ManifestSection::Quotas => self.quotas(entry),
                ManifestSection::Acls => self.each(entry, Self::principal),
                ManifestSection::Unspecified => {}
            }
        }
    }

    fn each(&mut self, table: Entry, read: impl Fn(&mut Self, Entry)) {
        self.walk.table(table).into_iter().for_each(|entry| read(self, entry));
    }

    fn node(&mut self, entry: Entry) {
        let configs = self.only_configs(entry, Scope::Broker);
        match arguments::node_id(entry.key) {
            Ok(id) if self.manifest.nodes.insert(id, configs).is_some() => self.walk.problem(entry, twice(entry.key)),
            Ok(_) => {}
            Err(why) => self.walk.problem(entry, format_args!("{:?} is no node: {why}", entry.key)),
        }
    }

    fn group(&mut self, entry: Entry) {
        let configs = self.only_configs(entry, Scope::Group);
        self.manifest.groups.insert(entry.key.to_owned(), configs);
    }

    fn topic(&mut self, entry: Entry) {
        let known = ["partitions", "replication_factor", "configs"];
        let fields = self.walk.fields(entry, &known, |unknown| misplaced_config(unknown, Scope::Topic));
        let mut count = |name| fields.get(name).and_then(|&field| self.walk.parse(field, count)).unwrap_or_default();
        let topic = ManifestTopic {
            partitions: count("partitions"),
            replication_factor: count("replication_factor"),
            configs: self.configs(&fields),
        };
        if self.manifest.topics.insert(entry.key.trim().to_owned(), topic).is_some() {
            self.walk.problem(entry, twice(entry.key.trim()));
        }
    }

    fn only_configs(&mut self, entry: Entry, scope: Scope) -> ManifestConfigs {
        let fields = self.walk.fields(entry, &["configs"], |unknown| misplaced_config(unknown, scope));
        ManifestConfigs { configs: self.configs(&fields) }
    }

    fn configs(&mut self, fields: &BTreeMap<&str, Entry>) -> Configs {
        let entries = fields.get("configs").map(|&table| self.walk.table(table)).unwrap_or_default();
        let mut configs = Configs::new();
        for (key, leaf) in entries.into_iter().flat_map(Entry::leaves) {
            let (key, Some(value)) = (key.trim().to_ascii_lowercase(), self.walk.text(leaf)) else { continue };
            if configs.insert(key.clone(), units::in_unit_of(&key, &value)).is_some() {
                self.walk.problem(leaf, twice(key));
            }
        }
        configs
    }

    fn quotas(&mut self, section: Entry) {
        let known = ["user", "default_user", "client_id", "default_client_id", "ip", "default_ip"];
        for (part, entry) in self.walk.fields(section, &known, |_| None) {
            self.quota_part(&QuotaEntity::default(), part, entry);
        }
    }

    /// Reads the entities that have one more `part` than `outer`. The API writes the default as an empty name.
    fn quota_part(&mut self, outer: &QuotaEntity, part: &str, entry: Entry) {
        let (part, named) = match part.strip_prefix("default_") {
            Some(part) => (part, vec![(String::new(), entry)]),
            None => (part, self.walk.table(entry).into_iter().map(|one| (self.quota_name(part, one), one)).collect()),
        };
        for (name, entry) in named {
            let entity = match part {
                "user" => QuotaEntity { user: Some(name), ..outer.clone() },
                "client_id" => QuotaEntity { client_id: Some(name), ..outer.clone() },
                _ => QuotaEntity { ip: Some(name), ..outer.clone() },
            };
            let inner: &[_] = if part == "user" { &["client_id", "default_client_id"] } else { &[] };
            let mut quotas = BTreeMap::new();
            for (key, field) in
                self.walk.fields(entry, &[&QuotaKind::ALL.map(QuotaKind::key), inner].concat(), |_| None)
            {
                match QuotaKind::of_key(key) {
                    Some(kind) => {
                        let rate = self.walk.parse(field, |text| quota::rate(kind, text));
                        quotas.extend(rate.map(|rate| (key.to_owned(), rate)));
                    }
                    None => self.quota_part(&entity, key, field),
                }
            }
            if !quotas.is_empty() {
                self.manifest.quotas.push(EntityQuotas { entity: Some(entity), quotas });
            }
        }
    }

    fn quota_name(&mut self, part: &str, entry: Entry) -> String {
        if entry.key.is_empty() {
            self.walk.problem(entry, format_args!("the name is empty; the default is written default_{part}"));
        } else if part == "user" && entry.key.starts_with("User:") {
            self.warnings.push(format!("quotas of {:?}: the name of a user is written without User:", entry.key));
        }
        entry.key.to_owned()
    }

    fn principal(&mut self, entry: Entry) {
        // A whole principal is taken as it stands, since an export must mean exactly what the cluster has.
        let parsed = if entry.key.starts_with("User:") { Ok(entry.key.to_owned()) } else { acl::principal(entry.key) };
        let principal = match parsed {
            Ok(principal) => principal,
            Err(why) => return self.walk.problem(entry, format_args!("{:?} is no principal: {why}", entry.key)),
        };
        let fields = self.walk.fields(entry, &PERMISSIONS.map(|(name, _)| name), |_| None);
        for (name, permission) in PERMISSIONS {
            let whom = Acl { principal: principal.clone(), permission: permission.into(), ..Acl::default() };
            for rule in fields.get(name).map(|&rules| self.walk.array(rules)).unwrap_or_default() {
                let acls = self.rule(rule, &whom).unwrap_or_default();
                let doubts = acls.iter().filter_map(|acl| acl::check(acl).err());
                self.warnings.extend(doubts.map(|doubt| format!("an ACL of {principal:?} has no effect: {doubt}")));
                self.manifest.acls.extend(acls);
            }
        }
    }

    /// The ACLs of one resource and one host, one for each operation.
    fn rule(&mut self, rule: Entry, whom: &Acl) -> Option<Vec<Acl>> {
        let resources = RESOURCES.map(|(name, _)| name);
        let fields = self.walk.fields(rule, &[&resources[..], &["operations", "prefixed", "host"]].concat(), |_| None);
        let named = Vec::from_iter(RESOURCES.iter().filter_map(|(name, kind)| Some((*kind, *fields.get(name)?))));
        let (&[(kind, resource)], Some(&operations)) = (&named[..], fields.get("operations")) else {
            self.walk
                .problem(rule, format_args!("an ACL needs operations, and exactly one of {}", resources.join(", ")));
            return None;
        };
        let resource_name = match kind {
            AclResourceType::Cluster => self.walk.parse(resource, |text| match flag(text) {
                Ok(true) => Ok(String::new()),
                _ => Err("expected true".into()),
            }),
            _ => self.walk.name(resource),
        };
        let operations =
            self.walk.parse(operations, |list| list.split(',').map(acl::operation).collect::<Result<Vec<_>, _>>());
        let prefixed = fields.get("prefixed").map_or(Some(false), |&field| self.walk.parse(field, flag));
        let host = fields.get("host").map_or(Some("*".into()), |&field| self.walk.name(field));
        let acl = Acl {
            resource_type: kind.into(),
            resource_name: resource_name?,
            prefixed: prefixed?,
            host: host?,
            ..whom.clone()
        };
        Some(operations?.into_iter().map(|operation| Acl { operation: operation.into(), ..acl.clone() }).collect())
    }
}

fn misplaced_config(unknown: Entry, scope: Scope) -> Option<String> {
    let (key, _) = unknown.leaves().into_iter().find(|(key, _)| scope.names_set_by(key).is_ok())?;
    Some(format!("a config is written configs.{key:?}"))
}

fn count(text: &str) -> Result<i32, String> {
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| "expected a whole number, at least 1".into())
}

fn flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "expected true or false".into())
}
