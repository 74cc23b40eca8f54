//! Which lines failed, and why.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use crate::output::counted;

/// A cause may quote its line, so that there could be as many causes as lines.
const MAX_CAUSES: usize = 20;
const OTHER_CAUSES: &str = "other causes";
/// The most runs of lines that are listed for one cause.
const MAX_RUNS: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Failures(BTreeMap<String, BTreeSet<u64>>);

impl Failures {
    /// Returns whether the cause is a new one.
    pub(super) fn add(&mut self, line: u64, cause: &str) -> bool {
        let is_listed = self.0.len() < MAX_CAUSES || self.0.contains_key(cause);
        let lines = self.0.entry(if is_listed { cause } else { OTHER_CAUSES }.to_owned()).or_default();
        lines.insert(line);
        lines.len() == 1
    }

    /// Each cause with its lines, in the order of the input.
    pub(super) fn list(&self) -> String {
        let mut causes = Vec::from_iter(&self.0);
        causes.sort_by_key(|(_, lines)| lines.first());
        Vec::from_iter(causes.into_iter().map(|(cause, lines)| format!("  {}: {cause}", runs(lines)))).join("\n")
    }
}

/// How many records failed for each cause.
impl Serialize for Failures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(cause, lines)| (cause, lines.len())))
    }
}

/// Numbers as in `lines 3, 7-9`.
fn runs(lines: &BTreeSet<u64>) -> String {
    let lines = Vec::from_iter(lines.iter().copied());
    let mut runs = lines.chunk_by(|line, next| line + 1 == *next);
    let listed = runs.by_ref().take(MAX_RUNS).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let listed = Vec::from_iter(listed).join(", ");
    match (lines.len(), runs.flatten().count()) {
        (1, _) => format!("line {listed}"),
        (_, 0) => format!("lines {listed}"),
        (_, more) => format!("lines {listed} and {}", counted(more, "later line")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_listed_as_runs_under_their_causes() {
        let mut failures = Failures::default();
        let is_new = [(9, "b"), (3, "b"), (5, "a"), (8, "b")].map(|(line, cause)| failures.add(line, cause));
        assert_eq!(is_new, [true, false, true, false]);
        assert_eq!(failures.list(), "  lines 3, 8-9: b\n  line 5: a");
    }

    #[test]
    fn the_list_stays_short_however_many_fail() {
        let mut failures = Failures::default();
        (1..=1000).for_each(|number| _ = failures.add(2 * number, &number.to_string()));
        assert_eq!(failures.list().lines().count(), MAX_CAUSES + 1);
        assert!(failures.list().ends_with("240 and 880 later lines: other causes"));
    }
}
