//! Timers for members and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

/// One deadline for each name, indexed both by name and by time.
#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    by_name: BTreeMap<Arc<str>, Instant>,
    by_time: BTreeSet<(Instant, Arc<str>)>,
}

impl Deadlines {
    pub(crate) fn set(&mut self, name: &Arc<str>, deadline: Instant) {
        if self.by_name.get(name) != Some(&deadline) {
            self.remove(name);
            self.by_name.insert(name.clone(), deadline);
            self.by_time.insert((deadline, name.clone()));
        }
    }

    /// Returns whether the name had a deadline.
    pub(crate) fn remove(&mut self, name: &str) -> bool {
        self.by_name.remove_entry(name).is_some_and(|(name, deadline)| self.by_time.remove(&(deadline, name)))
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Arc<str>> {
        self.next().filter(|deadline| *deadline <= now)?;
        let (_, name) = self.by_time.pop_first()?;
        self.by_name.remove(&name);
        Some(name)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}
