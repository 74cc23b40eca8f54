//! Signs that a Raft log of format 1 has lost entries (rule 14).
//!
//! sled takes damage for a torn tail, and drops all that follows it without an error. Format 1 kept no record of what was
//! synced, so only what else lies in the directory can tell.

use std::collections::BTreeSet;
use std::path::Path;

use raftsman_codec::pb::change::Kind;
use raftsman_codec::pb::entry::Payload;
use raftsman_codec::{Proto, pb};
use raftsman_controller::{RAFT_DIRECTORY, RaftImport};
use raftsman_host::fs;
use raftsman_ids::TopicId;
use raftsman_log::LogDir;

use super::raft::LogId;

/// How an entry begins in MessagePack: it is a pair, whose id is a pair, whose leader is a pair.
const ENTRY_START: [u8; 3] = [0x92; 3];

/// Says why `state` cannot be all that the node had, if anything shows that.
pub(super) fn find_sign(data_dir: &Path, state: &RaftImport) -> anyhow::Result<Option<String>> {
    Ok(entry_beyond_the_end(data_dir, state)?.or(partition_of_unknown_topic(data_dir, state)?))
}

/// Finds, in sled's file, an entry that is later than the last that sled gave. One that Raft truncated is earlier.
fn entry_beyond_the_end(data_dir: &Path, state: &RaftImport) -> anyhow::Result<Option<String>> {
    let order =
        |id: &pb::LogId| (id.term, id.leader.as_ref().map(|leader| (leader.node, leader.directory.clone())), id.index);
    let of_snapshot = state.snapshot.as_ref().and_then(|snapshot| snapshot.last.as_ref());
    let last = state.entries.iter().filter_map(|entry| entry.id.as_ref()).chain(of_snapshot).map(order).max();

    let file = fs::if_present(fs::read(&data_dir.join(RAFT_DIRECTORY).join("log/db")))?.unwrap_or_default();
    let starts = file.windows(ENTRY_START.len()).enumerate().filter(|(_, bytes)| *bytes == ENTRY_START);
    let ids = starts.filter_map(|(at, _)| rmp_serde::from_slice::<LogId>(&file[at + 1..]).ok());
    let latest = ids.map(|id| order(&id.into())).max().filter(|latest| Some(latest) > last.as_ref());
    let readable = last.map_or(0, |(.., index)| index);
    Ok(latest.map(|(.., index)| {
        format!("the Raft log is damaged: it holds entry {index}, and can be read only to {readable}")
    }))
}

fn partition_of_unknown_topic(data_dir: &Path, state: &RaftImport) -> anyhow::Result<Option<String>> {
    let in_snapshot = state.snapshot.iter().flat_map(|snapshot| &snapshot.image).flat_map(|image| &image.topics);
    let changes = state.entries.iter().flat_map(|entry| match &entry.payload {
        Some(Payload::Proposal(proposal)) => &proposal.changes[..],
        _ => &[],
    });
    // A node may have been killed before it removed the directories of a deleted topic.
    let in_log = changes.filter_map(|change| match change.kind.as_ref()? {
        Kind::CreateTopic(created) => Some(&created.topic.as_ref()?.id),
        Kind::DeleteTopic(deleted) => Some(&deleted.topic),
        _ => None,
    });
    let known = in_snapshot.map(|topic| &topic.id).chain(in_log).cloned().map(TopicId::from_proto);
    let known = known.collect::<Result<BTreeSet<_>, _>>()?;
    let partitions = LogDir::new(data_dir).list()?;
    let unknown = partitions.iter().find(|(_, topic)| topic.is_some_and(|topic| !known.contains(&topic)));
    Ok(unknown.map(|(partition, _)| {
        format!(
            "the Raft log seems to have lost entries, since it does not know the topic of {partition}/ (if that topic was \
             deleted or copied in, move its directories away and start again)"
        )
    }))
}
