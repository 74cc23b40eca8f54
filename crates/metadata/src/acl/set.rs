use std::ops::Bound;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{Acl, Pattern, ResourceKind, Rule, WILDCARD};

type ByName = OrdMap<String, OrdSet<Rule>>;

/// Every ACL of the cluster, arranged so that those of one resource are found without a look at the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acls {
    rules: OrdMap<(ResourceKind, Pattern), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let rules = self.rules.get(&(acl.resource, acl.pattern)).and_then(|by_name| by_name.get(&acl.name));
        rules.is_some_and(|rules| rules.contains(&acl.rule))
    }

    /// In order of resource.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.rules.keys().flat_map(move |&(resource, pattern)| {
            let acl =
                move |(name, rule): (&str, &Rule)| Acl { resource, pattern, name: name.into(), rule: rule.clone() };
            self.of_kind(resource, pattern).map(acl)
        })
    }

    pub fn of_kind(&self, resource: ResourceKind, pattern: Pattern) -> impl Iterator<Item = (&str, &Rule)> {
        let by_name = self.rules.get(&(resource, pattern)).into_iter().flatten();
        by_name.flat_map(|(name, rules)| rules.iter().map(move |rule| (name.as_str(), rule)))
    }

    /// The rules that bear on one resource.
    pub fn covering<'a>(&'a self, resource: ResourceKind, name: &'a str) -> impl Iterator<Item = &'a Rule> {
        let [literal, prefixed] = [Pattern::Literal, Pattern::Prefixed].map(|one| self.rules.get(&(resource, one)));
        let exact = [name, WILDCARD].into_iter().filter_map(move |name| literal?.get(name));
        exact.chain(prefixed.into_iter().flat_map(|by_name| prefixes_of(name, by_name))).flatten()
    }

    pub(crate) fn insert(&mut self, Acl { resource, pattern, name, rule }: Acl) {
        let rules = self.rules.entry((resource, pattern)).or_default().entry(name).or_default();
        self.count += usize::from(rules.insert(rule).is_none());
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let by_name = self.rules.get_mut(&(acl.resource, acl.pattern)).expect("a removed ACL existed");
        let rules = by_name.get_mut(&acl.name).expect("a removed ACL existed");
        self.count -= usize::from(rules.remove(&acl.rule).is_some());
        if rules.is_empty() {
            by_name.remove(&acl.name);
        }
    }
}

/// A prefix of `name` sorts at or before it. Whatever is found there, any further prefix is shorter, and a prefix of
/// that too, so each search skips all between.
fn prefixes_of<'a>(name: &'a str, by_name: &'a ByName) -> impl Iterator<Item = &'a OrdSet<Rule>> {
    let mut limit = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (found, rules) = by_name.range::<_, str>((Bound::Unbounded, limit)).next_back()?;
            let shared = name.chars().zip(found.chars()).take_while(|(one, other)| one == other);
            let shared = &name[..shared.map(|(one, _)| one.len_utf8()).sum()];
            if shared == found {
                limit = Bound::Excluded(shared);
                return Some(rules);
            }
            limit = Bound::Included(shared);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::acl::{AclFilter, Action, PatternFilter, Permission};

    #[test]
    fn the_search_finds_what_a_look_at_every_acl_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let name = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(1..7)).map(|_| ['a', 'b', 'é', 'è', '*'][random.usize(..5)]).collect()
        };
        let mut acls = Acls::default();
        for number in 0..1500 {
            let (principal, pattern) = (format!("User:{number}"), [Pattern::Literal, Pattern::Prefixed][number % 2]);
            let rule = Rule { principal, host: None, action: Action::Read, permission: Permission::Allow };
            let acl = Acl { resource: ResourceKind::Group, pattern, name: name(&mut random), rule };
            acls.insert(acl.clone());
            if number % 7 == 0 {
                acls.remove(&acl);
            }
        }
        let all = Vec::from_iter(acls.iter());
        assert_eq!(all.len(), acls.count());
        for _ in 0..300 {
            let name = name(&mut random);
            let filter = AclFilter { pattern: PatternFilter::Covering, name: Some(name.clone()), ..Default::default() };
            let expected: OrdSet<Rule> =
                all.iter().filter(|acl| filter.selects(acl)).map(|acl| &acl.rule).cloned().collect();
            assert_eq!(OrdSet::from_iter(acls.covering(ResourceKind::Group, &name).cloned()), expected, "{name}");
            assert_eq!(acls.covering(ResourceKind::Topic, &name).count(), 0);
        }
    }
}
