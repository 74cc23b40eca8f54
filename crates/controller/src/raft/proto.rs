//! openraft's types as our own protobuf messages, so that no upgrade of the library changes what is stored or sent.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::raft::{AppendError, AppendResult};
use openraft::type_config::alias::SnapshotMetaOf;
use openraft::{EntryPayload, StoredMembership};
use raftsman_codec::pb::append_entries_response as appended;
use raftsman_codec::pb::entry::{Blank, Payload};
use raftsman_codec::{MalformedProto, Proto, pb};
use raftsman_metadata::{Address, Level, LevelRange, NodeKey, VERSION};

use super::{Entry, LogId, Membership, Proposal, Snapshot, Types, Vote};

/// Does for openraft's types what [`Proto`] does for ours. That trait cannot be implemented for them here.
pub(crate) trait RaftProto<P>: Sized {
    fn to_message(&self) -> P;

    fn from_message(message: P) -> Result<Self, MalformedProto>;

    fn from_field(field: Option<P>) -> Result<Self, MalformedProto> {
        Self::from_message(field.ok_or_else(|| MalformedProto::missing("field of a Raft message"))?)
    }
}

/// An entry or a snapshot that this node cannot use. To skip it would leave the node with an image of its own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "the cluster is at metadata level {level}, and this node, of release {VERSION}, supports {supported}; run release \
         {first_release} or later here, without a lower max.metadata.level"
    )]
    Level { level: Level, first_release: String, supported: LevelRange },
    #[error("the Raft leader has sent what this node cannot read: {0}; run the release that the leader runs")]
    Malformed(#[from] MalformedProto),
}

/// Refuses a message above the supported levels. This precedes its conversion, which would drop the unknown fields.
pub(crate) fn check_level(required: Option<&pb::RequiredLevel>, supported: LevelRange) -> Result<(), Unreadable> {
    match required.filter(|required| Level(required.number) > supported.highest) {
        None => Ok(()),
        Some(pb::RequiredLevel { number, first_release }) => {
            Err(Unreadable::Level { level: Level(*number), first_release: first_release.clone(), supported })
        }
    }
}

impl From<Unreadable> for io::Error {
    fn from(error: Unreadable) -> Self {
        Self::new(io::ErrorKind::Unsupported, error)
    }
}

impl<P, T: RaftProto<P>> RaftProto<Option<P>> for Option<T> {
    fn to_message(&self) -> Option<P> {
        self.as_ref().map(T::to_message)
    }

    fn from_message(field: Option<P>) -> Result<Self, MalformedProto> {
        field.map(T::from_message).transpose()
    }
}

impl RaftProto<pb::LogId> for LogId {
    fn to_message(&self) -> pb::LogId {
        pb::LogId { term: self.leader_id.term, leader: self.leader_id.node_id.to_proto(), index: self.index }
    }

    fn from_message(pb::LogId { term, leader, index }: pb::LogId) -> Result<Self, MalformedProto> {
        Ok(Self::new(Vote::new(term, NodeKey::from_proto(leader)?).leader_id, index))
    }
}

impl RaftProto<pb::RaftVote> for Vote {
    fn to_message(&self) -> pb::RaftVote {
        let Self { leader_id, committed } = *self;
        pb::RaftVote { term: leader_id.term, candidate: leader_id.node_id.to_proto(), committed }
    }

    fn from_message(pb::RaftVote { term, candidate, committed }: pb::RaftVote) -> Result<Self, MalformedProto> {
        Ok(Self { committed, ..Self::new(term, NodeKey::from_proto(candidate)?) })
    }
}

impl RaftProto<pb::Membership> for Membership {
    fn to_message(&self) -> pb::Membership {
        let members =
            self.nodes().map(|(key, address)| pb::Member { key: key.to_proto(), address: address.to_proto() });
        pb::Membership { configs: self.get_joint_config().to_proto(), members: members.collect() }
    }

    fn from_message(pb::Membership { configs, members }: pb::Membership) -> Result<Self, MalformedProto> {
        let configs = Vec::<BTreeSet<NodeKey>>::from_proto(configs)?;
        Self::new(configs, BTreeMap::<NodeKey, Address>::from_proto(members)?).map_err(MalformedProto::new)
    }
}

impl RaftProto<pb::Entry> for Entry {
    fn to_message(&self) -> pb::Entry {
        let (level, payload) = match &self.payload {
            EntryPayload::Blank => (None, Payload::Blank(Blank {})),
            EntryPayload::Membership(membership) => (None, Payload::Membership(membership.to_message())),
            EntryPayload::Normal(Proposal { based_on, level, reason, author, changes, decided_at, reply }) => {
                let proposal = pb::Proposal {
                    based_on: *based_on,
                    reason: reason.clone(),
                    author: author.to_proto(),
                    changes: changes.to_proto(),
                    decided_at: decided_at.to_proto(),
                    reply: reply.to_proto(),
                };
                (Some(level.to_proto()), Payload::Proposal(proposal))
            }
        };
        pb::Entry { id: Some(self.log_id.to_message()), level, payload: Some(payload) }
    }

    fn from_message(pb::Entry { id, level, payload }: pb::Entry) -> Result<Self, MalformedProto> {
        let payload = match payload.ok_or_else(|| MalformedProto::unknown("Raft entry"))? {
            Payload::Blank(_) => EntryPayload::Blank,
            Payload::Membership(membership) => EntryPayload::Membership(Membership::from_message(membership)?),
            Payload::Proposal(pb::Proposal { based_on, reason, author, changes, decided_at, reply }) => {
                EntryPayload::Normal(Proposal {
                    based_on,
                    level: Option::from_proto(level)?.unwrap_or_default(),
                    reason,
                    author: Proto::from_proto(author)?,
                    changes: Proto::from_proto(changes)?,
                    decided_at: Proto::from_proto(decided_at)?,
                    reply: Proto::from_proto(reply)?,
                })
            }
        };
        Ok(Self { log_id: LogId::from_field(id)?, payload })
    }
}

impl RaftProto<pb::Snapshot> for Snapshot {
    fn to_message(&self) -> pb::Snapshot {
        pb::Snapshot {
            level: Some(self.snapshot.level().to_proto()),
            last: self.meta.last_log_id.to_message(),
            membership_id: self.meta.last_membership.log_id().to_message(),
            membership: Some(self.meta.last_membership.membership().to_message()),
            image: self.snapshot.to_proto(),
        }
    }

    fn from_message(
        pb::Snapshot { level: _, last, membership_id, membership, image }: pb::Snapshot,
    ) -> Result<Self, MalformedProto> {
        let last_membership =
            StoredMembership::new(Option::from_message(membership_id)?, Membership::from_field(membership)?);
        let meta = SnapshotMetaOf::<Types> { last_log_id: Option::from_message(last)?, last_membership };
        Ok(Self { meta, snapshot: Proto::from_proto(image)? })
    }
}

/// A follower stores all of a request's entries or none, so its response need not repeat their ids.
pub(crate) fn append_response(result: &AppendResult<Types>) -> pb::AppendEntriesResponse {
    let kind = match result {
        Ok(_) => appended::Kind::Success(appended::Success {}),
        Err(AppendError::Conflict { .. }) => appended::Kind::Conflict(appended::Conflict {}),
        Err(AppendError::HigherVote(vote)) => {
            appended::Kind::HigherVote(appended::HigherVote { vote: Some(vote.to_message()) })
        }
    };
    pb::AppendEntriesResponse { kind: Some(kind) }
}

/// Reads the response to a request whose entries follow `previous` and end at `last`.
pub(super) fn append_result(
    response: pb::AppendEntriesResponse,
    previous: Option<LogId>,
    last: Option<LogId>,
) -> Result<AppendResult<Types>, MalformedProto> {
    Ok(match response.kind.ok_or_else(|| MalformedProto::unknown("response"))? {
        appended::Kind::Success(_) => Ok(last),
        appended::Kind::PartialSuccess(partial) => Ok(Option::from_message(partial.matching)?),
        appended::Kind::Conflict(_) => {
            let log_id = previous.ok_or_else(|| MalformedProto::new("a conflict before the first entry"))?;
            Err(AppendError::Conflict { log_id, hint: None })
        }
        appended::Kind::HigherVote(higher) => Err(AppendError::HigherVote(Vote::from_field(higher.vote)?)),
    })
}
