//! The parts of the audit trail: who asked for a change, and the changes that no image shows.

use std::fmt;
use std::net::IpAddr;

use raftsman_ids::Offset;

/// Who asked for a change, and from where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    /// The principal, with `User:` in front.
    pub principal: String,
    pub host: IpAddr,
}

/// A change that a broker has made to records, groups, transactions or backups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub kind: ActionKind,
    /// The name of the topic, group, transaction or backup.
    pub subject: String,
    /// Which part of the subject changed, for a person to read. It may be empty.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    DeleteRecords,
    DeleteGroup,
    DeleteOffsets,
    ResetOffsets,
    AbortTransaction,
    /// The subject is the topic, since such a transaction has no coordinator that knows its id.
    AbortHangingTransaction,
    DeleteBackup,
    WriteRecord,
}

/// Names and details are cut at this length, since clients choose them and every node keeps them.
const MAX_CHARS: usize = 256;

impl ActionKind {
    pub fn on(self, subject: &str) -> Action {
        Action { kind: self, subject: clipped(subject), detail: String::new() }
    }
}

impl Action {
    /// A deletion of records, from each partition's index and new start offset. `None` if there is no partition.
    pub fn of_new_starts(topic: &str, starts: impl Iterator<Item = (i32, Offset)>) -> Option<Self> {
        let starts = Vec::from_iter(starts.map(|(index, start)| format!("partition {index} starts at {start}")));
        (!starts.is_empty()).then(|| ActionKind::DeleteRecords.on(topic).with_detail(&starts.join(", ")))
    }

    pub fn with_detail(self, detail: &str) -> Self {
        Self { detail: clipped(detail), ..self }
    }
}

fn clipped(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}", self.principal, self.host)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, subject, detail } = self;
        match kind {
            ActionKind::DeleteRecords => write!(f, "topic {subject} has had records deleted"),
            ActionKind::DeleteGroup => write!(f, "group {subject:?} is gone"),
            ActionKind::DeleteOffsets => write!(f, "group {subject:?} has had offsets deleted"),
            ActionKind::ResetOffsets => write!(f, "group {subject:?} has had offsets reset"),
            ActionKind::AbortTransaction => write!(f, "transaction {subject:?} is aborted"),
            ActionKind::AbortHangingTransaction => write!(f, "topic {subject} has had a hanging transaction aborted"),
            ActionKind::DeleteBackup => write!(f, "backup {subject:?} is gone"),
            ActionKind::WriteRecord => write!(f, "topic {subject} has had a record written"),
        }?;
        if detail.is_empty() { Ok(()) } else { write!(f, " ({detail})") }
    }
}
