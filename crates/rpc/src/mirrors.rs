//! A mirror in the words that the command line and the console share.

use std::collections::BTreeMap;

use crate::admin::{Mirror, MirrorState};

impl MirrorState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Promoted => "promoted",
            Self::Copying => "copying",
            Self::Checking => "checking",
            Self::Waiting => "waiting",
            Self::Stopped => "stopped",
        }
    }
}

impl Mirror {
    /// The problems of the partitions, the worst first and each said once, and then the mirror's own.
    pub fn all_problems(&self) -> Vec<String> {
        let mut partitions = BTreeMap::new();
        for (topic, partition) in
            self.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |one| (topic, one)))
        {
            if !partition.problem.is_empty() {
                let first = || (format!("{}-{}", topic.name, partition.partition), 0);
                partitions.entry((partition.state(), &partition.problem)).or_insert_with(first).1 += 1;
            }
        }
        let lines = partitions.into_iter().rev().map(|((_, problem), (first, count))| match count {
            1 => format!("{first}: {problem}"),
            _ => format!("{first} and {} more: {problem}", count - 1),
        });
        lines.chain(self.problems.iter().cloned()).collect()
    }
}
