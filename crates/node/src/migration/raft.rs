//! The Raft state of format 1: openraft's own types in positional MessagePack, in sled and in a snapshot file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;
use raftsman_codec::pb::entry::{Blank, Payload};
use raftsman_codec::{Proto, pb};
use raftsman_controller::RaftImport;
use raftsman_host::fs;
use raftsman_ids::{DirectoryId, NodeId, Timestamp};
use raftsman_metadata::Level;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::metadata::{Address, Change, Image};

/// Reads `raft/` and changes nothing in it. Returns what can be read, and why that is not all, if it is not.
pub(super) fn read(directory: &Path, scratch: &Path) -> anyhow::Result<(RaftImport, Option<String>)> {
    let (mut state, mut damage) = (RaftImport::default(), None);
    if let Some(file) = fs::if_present(fs::read(&directory.join("snapshot")))? {
        match file.split_first_chunk().filter(|(crc, body)| u32::from_be_bytes(**crc) == crc32c::crc32c(body)) {
            Some((_, body)) => state.snapshot = Some(decode::<Snapshot>(body)?.into()),
            None => damage = Some("raft/snapshot fails its checksum".to_owned()),
        }
    }
    let (log, copy) = (directory.join("log"), scratch.join("log.format-1"));
    if fs::exists(&log)? {
        // sled repairs what it opens, so it is shown a copy.
        fs::copy_tree(&log, &copy)?;
        let outcome = read_log(&copy, &mut state);
        fs::remove_tree_if_present(&copy)?;
        match outcome.map_err(anyhow::Error::downcast::<sled::Error>) {
            Ok(()) => {}
            // An error from the system, such as a full disk, says nothing about the log.
            Err(Ok(sled::Error::Io(error))) if error.raw_os_error().is_some() => return Err(error.into()),
            Err(Ok(error)) => damage = damage.or(Some(format!("the Raft log cannot be read: {error}"))),
            Err(Err(error)) => return Err(error),
        }
    }
    Ok((state, damage))
}

fn read_log(path: &Path, state: &mut RaftImport) -> anyhow::Result<()> {
    let db = sled::Config::new().path(path).flush_every_ms(None).open()?;
    state.vote = db.get(b"\xff/vote")?.map(|value| decode::<Vote>(&value)).transpose()?.map(Into::into);
    state.purged = db.get(b"\xff/purged")?.map(|value| decode::<LogId>(&value)).transpose()?.map(Into::into);
    // Entries are keyed by their index, in big-endian order.
    for value in db.range(..i64::MAX.to_be_bytes()).values() {
        state.entries.push(decode::<Entry>(&value?)?.into());
    }
    Ok(())
}

/// The bytes have passed a checksum, so a failure here is no damage.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    rmp_serde::from_slice(bytes).context("its Raft state is not as release 0.1.0 wrote it")
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct RaftId(NodeId, DirectoryId);

/// A term and a node.
type LeaderId = (u64, RaftId);

#[derive(Deserialize)]
pub(super) struct LogId(LeaderId, u64);

#[derive(Deserialize)]
struct Vote(LeaderId, bool);

#[derive(Deserialize)]
struct Entry(LogId, EntryPayload);

#[derive(Deserialize)]
enum EntryPayload {
    Blank,
    Normal { based_on: u64, reason: String, changes: Vec<Change>, decided_at: Timestamp },
    Membership(Membership),
}

#[derive(Deserialize)]
struct Membership {
    configs: Vec<BTreeSet<RaftId>>,
    nodes: BTreeMap<RaftId, Address>,
}

#[derive(Deserialize)]
struct Snapshot(SnapshotMeta, Image);

#[derive(Deserialize)]
struct SnapshotMeta {
    last: Option<LogId>,
    membership: (Option<LogId>, Membership),
    _snapshot_id: IgnoredAny,
}

impl From<RaftId> for pb::NodeKey {
    fn from(RaftId(node, directory): RaftId) -> Self {
        Self { node: node.to_proto(), directory: directory.to_proto() }
    }
}

impl From<LogId> for pb::LogId {
    fn from(LogId((term, leader), index): LogId) -> Self {
        Self { term, leader: Some(leader.into()), index }
    }
}

impl From<Vote> for pb::RaftVote {
    fn from(Vote((term, candidate), committed): Vote) -> Self {
        Self { term, candidate: Some(candidate.into()), committed }
    }
}

impl From<Entry> for pb::Entry {
    fn from(Entry(id, payload): Entry) -> Self {
        let payload = match payload {
            EntryPayload::Blank => Payload::Blank(Blank {}),
            EntryPayload::Membership(membership) => Payload::Membership(membership.into()),
            EntryPayload::Normal { based_on, reason, changes, decided_at } => {
                let changes =
                    changes.into_iter().map(|change| raftsman_metadata::Change::from(change).to_proto()).collect();
                Payload::Proposal(pb::Proposal {
                    based_on,
                    reason,
                    changes,
                    decided_at: decided_at.0,
                    reply: None,
                    author: None,
                })
            }
        };
        Self { id: Some(id.into()), level: None, payload: Some(payload) }
    }
}

impl From<Membership> for pb::Membership {
    fn from(Membership { configs, nodes }: Membership) -> Self {
        let voters = |ids: BTreeSet<RaftId>| pb::Voters { items: ids.into_iter().map(Into::into).collect() };
        let member = |(id, address): (RaftId, Address)| pb::Member {
            key: Some(id.into()),
            address: raftsman_metadata::Address::from(address).to_proto(),
        };
        Self { configs: configs.into_iter().map(voters).collect(), members: nodes.into_iter().map(member).collect() }
    }
}

impl From<Snapshot> for pb::Snapshot {
    fn from(Snapshot(SnapshotMeta { last, membership: (membership_id, membership), .. }, image): Snapshot) -> Self {
        Self {
            level: Some(Level::FIRST.to_proto()),
            last: last.map(Into::into),
            membership_id: membership_id.map(Into::into),
            membership: Some(membership.into()),
            image: raftsman_metadata::ImageContents::from(image).to_proto(),
        }
    }
}
