//! The set of all ACLs.

use std::ops::Bound;

use imbl::{OrdMap, OrdSet};

use super::{AccessControlEntry, Acl, PatternType, ResourceType, WILDCARD};

type ByName = OrdMap<String, OrdSet<AccessControlEntry>>;

/// Every ACL of the cluster, arranged so that those of one resource are found without a look at the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    entries: OrdMap<(ResourceType, PatternType), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let entries = self.entries.get(&(acl.resource, acl.pattern)).and_then(|by_name| by_name.get(&acl.name));
        entries.is_some_and(|entries| entries.contains(&acl.entry))
    }

    /// Every ACL, in order of resource.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.entries.keys().flat_map(move |&(resource, pattern)| {
            let acl = move |(name, entry): (&str, &AccessControlEntry)| Acl {
                resource,
                pattern,
                name: name.into(),
                entry: entry.clone(),
            };
            self.of_kind(resource, pattern).map(acl)
        })
    }

    pub fn of_kind(
        &self,
        resource: ResourceType,
        pattern: PatternType,
    ) -> impl Iterator<Item = (&str, &AccessControlEntry)> {
        let by_name = self.entries.get(&(resource, pattern)).into_iter().flatten();
        by_name.flat_map(|(name, entries)| entries.iter().map(move |entry| (name.as_str(), entry)))
    }

    /// The entries that bear on one resource.
    pub fn covering<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a AccessControlEntry> {
        let [literal, prefixed] =
            [PatternType::Literal, PatternType::Prefixed].map(|one| self.entries.get(&(resource, one)));
        let exact = [name, WILDCARD].into_iter().filter_map(move |name| literal?.get(name));
        exact.chain(prefixed.into_iter().flat_map(|by_name| prefixes_of(name, by_name))).flatten()
    }

    pub(crate) fn insert(&mut self, Acl { resource, pattern, name, entry }: Acl) {
        let entries = self.entries.entry((resource, pattern)).or_default().entry(name).or_default();
        self.count += usize::from(entries.insert(entry).is_none());
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let by_name = self.entries.get_mut(&(acl.resource, acl.pattern)).expect("a removed ACL existed");
        let entries = by_name.get_mut(&acl.name).expect("a removed ACL existed");
        self.count -= usize::from(entries.remove(&acl.entry).is_some());
        if entries.is_empty() {
            by_name.remove(&acl.name);
        }
    }
}

impl FromIterator<Acl> for Acls {
    fn from_iter<I: IntoIterator<Item = Acl>>(acls: I) -> Self {
        let mut all = Self::default();
        acls.into_iter().for_each(|acl| all.insert(acl));
        all
    }
}

/// The entries under each prefix of `name`. A prefix of `name` sorts at or before it. Whatever is found there, any further prefix is shorter, and a prefix of
/// that too, so each search skips all between.
fn prefixes_of<'a>(name: &'a str, by_name: &'a ByName) -> impl Iterator<Item = &'a OrdSet<AccessControlEntry>> {
    let mut limit = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (found, entries) = by_name.range::<_, str>((Bound::Unbounded, limit)).next_back()?;
            let shared = name.chars().zip(found.chars()).take_while(|(one, other)| one == other);
            let shared = &name[..shared.map(|(one, _)| one.len_utf8()).sum()];
            if shared == found {
                limit = Bound::Excluded(shared);
                return Some(entries);
            }
            limit = Bound::Included(shared);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::acl::{AclFilter, AclOperation, PatternFilter, Permission};

    #[test]
    fn the_search_finds_what_a_look_at_every_acl_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let name = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(1..7)).map(|_| ['a', 'b', 'é', 'è', '*'][random.usize(..5)]).collect()
        };
        let mut acls = Acls::default();
        for number in 0..1500 {
            let (principal, pattern) =
                (format!("User:{number}"), [PatternType::Literal, PatternType::Prefixed][number % 2]);
            let entry = AccessControlEntry {
                principal,
                host: None,
                operation: AclOperation::Read,
                permission: Permission::Allow,
            };
            let acl = Acl { resource: ResourceType::Group, pattern, name: name(&mut random), entry };
            acls.insert(acl.clone());
            if number % 7 == 0 {
                acls.remove(&acl);
            }
        }
        let all = Vec::from_iter(acls.iter());
        assert_eq!(all.len(), acls.count());
        for _ in 0..300 {
            let name = name(&mut random);
            let filter = AclFilter { pattern: PatternFilter::Match, name: Some(name.clone()), ..Default::default() };
            let expected: OrdSet<AccessControlEntry> =
                all.iter().filter(|acl| filter.selects(acl)).map(|acl| &acl.entry).cloned().collect();
            assert_eq!(OrdSet::from_iter(acls.covering(ResourceType::Group, &name).cloned()), expected, "{name}");
            assert_eq!(acls.covering(ResourceType::Topic, &name).count(), 0);
        }
    }
}
