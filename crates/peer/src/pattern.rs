//! The regular expressions by which a call chooses topics or groups.

use raftsman_pattern::NamePattern;

use crate::failure::Failure;

/// The most memory for an expression. A list of thousands of names fits.
const MAX_COMPILED_BYTES: usize = 4 << 20;

/// A regular expression in RE2's syntax that must match a whole name.
#[derive(Clone)]
pub struct Pattern(NamePattern);

impl Pattern {
    pub fn new(expression: &str) -> Result<Self, Failure> {
        Self::within(expression, MAX_COMPILED_BYTES)
    }

    /// Compiles an expression that may take no more memory than `max_bytes`.
    pub fn within(expression: &str, max_bytes: usize) -> Result<Self, Failure> {
        // A group's id may hold a newline, which `.*` must match too.
        let whole = NamePattern::new(&format!("(?s){expression}"), max_bytes);
        whole.map(Self).map_err(|error| Failure::Invalid(format!("{expression:?} is no regular expression: {error}")))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let pattern = Pattern::new("orders|pay.*").unwrap();
        assert_eq!(
            ["orders", "orders2", "payments", "repay"].map(|name| pattern.matches(name)),
            [true, false, true, false]
        );
        assert!(Pattern::new(r"[\w-.]+.*").unwrap().matches("eu.orders-1\n"));
        assert!(Pattern::new("a)|(b").is_err());
    }
}
