//! A group's offsets, which outlive its members and do not depend on the protocol by which they meet.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use raftsman_ids::{ProducerId, Timestamp, TopicPartition, TxnResult};

use crate::groups::effects::Step;
use crate::groups::membership::Membership;
use crate::groups::pending::Pending;
use crate::groups::stored::Change;
use crate::groups::{
    CommitRequest, CommittedOffset, GroupError, GroupState, Offsets, PartitionCommit, RequestingMember,
};
use crate::record::reader::fits_a_string;

/// So that a check interval of zero cannot spin.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) membership: Membership,
    pub(crate) offsets: Offsets,
    pub(crate) pending: Pending,
    expiry_check: Option<Instant>,
}

/// The topics whose offsets a group's members may still want.
pub(crate) enum Subscribed<'a> {
    Topics(BTreeSet<&'a str>),
    /// The members are not consumers, or their subscriptions cannot be read.
    Unknown,
}

impl Subscribed<'_> {
    fn may_include(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unknown => true,
        }
    }
}

impl Group {
    /// What a record does, live and on replay.
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Offset(partition, committed) => {
                self.pending.supersede(&partition);
                self.offsets.apply(partition, committed);
            }
            Change::Generation(generation) => self.membership.classic.apply(generation),
            Change::Incremental(entry) => self.membership.incremental.apply(entry),
        }
    }

    /// What a record does that may belong to a producer's transaction.
    pub(crate) fn apply_as(&mut self, producer: Option<ProducerId>, change: Change) {
        match (producer, change) {
            (Some(producer), Change::Offset(partition, Some(offset))) => self.pending.add(producer, partition, offset),
            (_, change) => self.apply(change),
        }
    }

    pub(crate) fn apply_marker(&mut self, producer: ProducerId, outcome: TxnResult) {
        for (partition, committed) in self.pending.end(producer, outcome) {
            self.offsets.apply(partition, Some(committed));
        }
    }

    /// Nothing tells it from a group that does not exist.
    pub(crate) fn is_blank(&self) -> bool {
        self.offsets.is_empty() && self.pending.is_empty() && self.membership.is_blank()
    }

    pub(crate) fn commit(
        &mut self,
        step: &mut Step,
        request: &CommitRequest,
        producer: Option<ProducerId>,
    ) -> Vec<Result<(), GroupError>> {
        let allowed = match request.requester.generation {
            _ if !fits_a_string(step.group) => Err(GroupError::InvalidGroupId),
            0.. if self.is_blank() => Err(GroupError::IllegalGeneration),
            _ if producer.is_some() => self.admit_producer(step, &request.requester),
            _ => self.membership.admit_commit(step, &request.requester),
        };
        let (limit, image) = (step.config.max_offset_metadata, step.image);
        let topic_id = |commit: &PartitionCommit| image.topic_named(&commit.partition.topic).map(|topic| topic.id);
        let check = |commit: &PartitionCommit| {
            let fits = commit.metadata.len() <= limit && fits_a_string(commit.metadata);
            // It may have been deleted since the shell saw it.
            let exists = topic_id(commit).ok_or(GroupError::UnknownTopicOrPartition);
            allowed.and(exists).and(if fits { Ok(()) } else { Err(GroupError::OffsetMetadataTooLarge) })
        };
        let (at, group) = (step.now.wall, step.group);
        let expires = request.retention.map(|retention| at + retention);
        let change = |commit: &PartitionCommit| {
            // The record format that has a place for the expiry has none for the epoch.
            let leader_epoch = commit.leader_epoch.filter(|epoch| epoch.0 >= 0 && expires.is_none());
            let (metadata, topic_id) = (commit.metadata.into(), topic_id(commit));
            let committed = CommittedOffset { offset: commit.offset, leader_epoch, metadata, at, expires, topic_id };
            Change::Offset(commit.partition.clone(), Some(committed))
        };
        let changes: Vec<_> = request.partitions.iter().filter(|commit| check(commit).is_ok()).map(change).collect();
        let written = if step.write_together(changes.iter().map(|change| change.encode(group))) {
            changes.into_iter().for_each(|change| self.apply_as(producer, change));
            Ok(())
        } else {
            Err(GroupError::InvalidCommitOffsetSize)
        };
        request.partitions.iter().map(|commit| check(commit).and(written)).collect()
    }

    /// A producer need not say which member it commits for. If it does, that fences one that has lost its partitions.
    fn admit_producer(&mut self, step: &mut Step, requester: &RequestingMember) -> Result<(), GroupError> {
        if requester.generation < 0 && requester.member_id.is_empty() && requester.instance_id.is_none() {
            return Ok(());
        }
        match self.membership.admit_commit(step, requester) {
            Err(GroupError::RebalanceInProgress) => Ok(()),
            // Producers know only the classic error.
            Err(GroupError::StaleMemberEpoch) => Err(GroupError::IllegalGeneration),
            outcome => outcome,
        }
    }

    pub(crate) fn delete_offsets(
        &mut self,
        step: &mut Step,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if self.is_blank() {
            return Err(GroupError::GroupIdNotFound);
        }
        if self.membership.state() != GroupState::Empty && !self.membership.is_of_consumers() {
            return Err(GroupError::NonEmptyGroup);
        }
        let subscribed = self.membership.subscribed();
        let check = |partition: &TopicPartition| {
            if subscribed.may_include(&partition.topic) { Err(GroupError::GroupSubscribedToTopic) } else { Ok(()) }
        };
        let outcomes = partitions.iter().map(check).collect();
        let doomed: BTreeSet<_> = partitions.iter().filter(|partition| check(partition).is_ok()).collect();
        let tombstones = self.tombstones(|partition, _| doomed.contains(partition));
        self.write(step, tombstones);
        Ok(outcomes)
    }

    pub(crate) fn forget_deleted_topics(&mut self, step: &mut Step) {
        let tombstones = self.tombstones(|partition, committed| committed.is_orphaned(&partition.topic, step.image));
        self.write(step, tombstones);
    }

    pub(crate) fn delete(&mut self, step: &mut Step) -> Result<(), GroupError> {
        if self.is_blank() {
            return Err(GroupError::GroupIdNotFound);
        }
        if self.membership.state() != GroupState::Empty {
            return Err(GroupError::NonEmptyGroup);
        }
        self.write(step, self.tombstones(|_, _| true));
        self.membership.dissolve(step);
        Ok(())
    }

    /// Starts the clock of the next expiry check if it is not running, and says when the group next has work.
    pub(crate) fn schedule(&mut self, step: &Step) -> Instant {
        let interval = step.config.offsets_retention_check_interval.max(MIN_EXPIRY_INTERVAL);
        let check = *self.expiry_check.get_or_insert_with(|| step.now.instant + interval);
        self.membership.next_deadline().map_or(check, |deadline| deadline.min(check))
    }

    pub(crate) fn handle_timeout(&mut self, step: &mut Step) {
        self.membership.handle_timeout(step);
        if self.expiry_check.take_if(|check| *check <= step.now.instant).is_some() && step.now.may_expire {
            self.expire(step);
        }
    }

    /// Offsets go once they are old and no member wants them, and an empty group goes with its last offset.
    fn expire(&mut self, step: &mut Step) {
        if !matches!(self.membership.state(), GroupState::Empty | GroupState::Stable) || !self.pending.is_empty() {
            return;
        }
        let subscribed = self.membership.subscribed();
        let emptied = self.membership.empty_since().unwrap_or(Timestamp(0));
        let tombstones = self.tombstones(|partition, committed| {
            let expires = committed.expires.unwrap_or(committed.at.max(emptied) + step.config.offsets_retention);
            expires <= step.now.wall && !subscribed.may_include(&partition.topic)
        });
        self.write(step, tombstones);
        if self.membership.is_deserted() && self.offsets.is_empty() {
            self.membership.dissolve(step);
        }
    }

    /// Each also takes the partition's pending offsets.
    fn tombstones(&self, doomed: impl Fn(&TopicPartition, &CommittedOffset) -> bool) -> Vec<Change> {
        let doomed = self
            .offsets
            .iter()
            .chain(self.pending.iter())
            .filter(|(partition, committed)| doomed(partition, committed));
        let partitions: BTreeSet<_> = doomed.map(|(partition, _)| partition).collect();
        partitions.into_iter().map(|partition| Change::Offset(partition, None)).collect()
    }

    fn write(&mut self, step: &mut Step, tombstones: Vec<Change>) {
        let group = step.group;
        step.write(tombstones.iter().map(|change| change.encode(group)));
        tombstones.into_iter().for_each(|change| self.apply(change));
    }
}
