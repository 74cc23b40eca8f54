//! One group, and the life of its offsets: commit, deletion and expiry. Offsets outlive members, and do not depend on
//! the group protocol.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use raftsman_ids::{ProducerId, Timestamp, TopicPartition, TxnResult};

use crate::groups::context::Context;
use crate::groups::footprint::{Account, Footprint};
use crate::groups::membership::Membership;
use crate::groups::pending_offsets::PendingOffsets;
use crate::groups::records::GroupRecord;
use crate::groups::share::ShareGroup;
use crate::groups::{CommitRequest, CommittedOffset, GroupError, GroupState, Offsets, PartitionCommit};
use crate::record::reader::fits_a_string;

/// The least time between checks for expired offsets, so that an interval of zero cannot spin.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) membership: Membership,
    pub(crate) offsets: Offsets,
    pub(crate) pending: PendingOffsets,
    /// A group id is either a share group's or not, so this is blank unless all of the above are.
    pub(crate) share: ShareGroup,
    pub(crate) account: Account,
    expiry_check: Option<Instant>,
}

impl Group {
    /// Applies a record to the state, both live and on replay.
    pub(crate) fn apply(&mut self, record: GroupRecord) {
        match record {
            GroupRecord::Offset(partition, committed) => {
                self.pending.supersede(&partition);
                self.offsets.apply(partition, committed);
            }
            GroupRecord::Classic(generation) => self.membership.classic.apply(generation),
            GroupRecord::Consumer(entry) => self.membership.consumer.apply(entry),
            GroupRecord::Share(entry) => self.share.apply(entry),
        }
    }

    /// Applies a record. An offset from a transactional `producer` stays pending until its marker.
    pub(crate) fn apply_as(&mut self, producer: Option<ProducerId>, record: GroupRecord) {
        match (producer, record) {
            (Some(producer), GroupRecord::Offset(partition, Some(offset))) => {
                self.pending.add(producer, partition, offset)
            }
            (_, record) => self.apply(record),
        }
    }

    pub(crate) fn apply_marker(&mut self, producer: ProducerId, outcome: TxnResult) {
        for (partition, committed) in self.pending.end(producer, outcome) {
            self.offsets.apply(partition, Some(committed));
        }
    }

    /// Whether the group has no state at all, and so is the same as one that does not exist.
    pub(crate) fn is_blank(&self) -> bool {
        self.offsets.is_empty() && self.pending.is_empty() && self.membership.is_blank() && self.share.is_blank()
    }

    pub(crate) fn as_share_group(&self) -> Option<&ShareGroup> {
        Some(&self.share).filter(|group| !group.is_blank())
    }

    /// Refuses a request that only a group of consumers can take.
    pub(crate) fn check_is_not_shared(&self) -> Result<(), GroupError> {
        if self.share.is_blank() { Ok(()) } else { Err(GroupError::GroupIdNotFound) }
    }

    /// Brings the group's account up to date after an event, and returns what it was charged before.
    pub(crate) fn settle_account(&mut self, id: &str) -> Footprint {
        let footprint = match self.is_blank() {
            true => Footprint::default(),
            false => Footprint {
                offsets: Footprint::of_bare_group(id, !self.membership.is_blank() || !self.share.is_blank())
                    + self.offsets.bytes()
                    + self.pending.bytes()
                    + self.share.partition_bytes(),
                members: self.membership.classic.bytes() + self.membership.consumer.bytes() + self.share.member_bytes(),
            },
        };
        self.account.is_established =
            !self.offsets.is_empty() || self.membership.state() != GroupState::Empty || !self.share.is_blank();
        std::mem::replace(&mut self.account.charged, footprint)
    }

    pub(crate) fn commit(
        &mut self,
        ctx: &mut Context,
        request: &CommitRequest,
        producer: Option<ProducerId>,
    ) -> Vec<Result<(), GroupError>> {
        let allowed = match request.requester.generation {
            _ if !fits_a_string(ctx.group) => Err(GroupError::InvalidGroupId),
            _ if !self.share.is_blank() => Err(GroupError::GroupIdNotFound),
            0.. if self.is_blank() => Err(GroupError::IllegalGeneration),
            _ if producer.is_some() => self.validate_transactional_commit(ctx, request),
            _ => self.membership.validate_offset_commit(ctx, request),
        };
        let (limit, image) = (ctx.config.max_offset_metadata, ctx.image);
        let topic_id = |commit: &PartitionCommit| image.topic_named(&commit.partition.topic).map(|topic| topic.id);
        let check = |commit: &PartitionCommit| {
            let fits = commit.metadata.len() <= limit && fits_a_string(commit.metadata);
            // The topic may have been deleted since the shell saw it.
            let exists = topic_id(commit).ok_or(GroupError::UnknownTopicOrPartition);
            allowed.and(exists).and(if fits { Ok(()) } else { Err(GroupError::OffsetMetadataTooLarge) })
        };
        let (at, group) = (ctx.now.wall, ctx.group);
        let expires = request.retention.map(|retention| at + retention);
        let record = |commit: &PartitionCommit| {
            // The value version that has an expiry time has no leader epoch.
            let leader_epoch = commit.leader_epoch.filter(|epoch| epoch.0 >= 0 && expires.is_none());
            let (metadata, topic_id) = (commit.metadata.into(), topic_id(commit));
            let (offset, is_mirrored) = (commit.offset, false);
            let committed = CommittedOffset { offset, leader_epoch, metadata, at, expires, topic_id, is_mirrored };
            GroupRecord::Offset(commit.partition.clone(), Some(committed))
        };
        let valid: Vec<_> = request.partitions.iter().filter(|commit| check(commit).is_ok()).collect();
        let has_room = valid.is_empty() || ctx.account.admits_offsets(ctx.config, group, self.growth(&valid, producer));
        let records: Vec<_> = valid.into_iter().map(record).collect();
        let written = if has_room && ctx.write_atomically(records.iter().map(|record| record.encode(group))) {
            records.into_iter().for_each(|record| self.apply_as(producer, record));
            Ok(())
        } else {
            Err(GroupError::InvalidCommitOffsetSize)
        };
        request.partitions.iter().map(|commit| check(commit).and(written)).collect()
    }

    /// How many more bytes a commit needs. One that only moves offsets on needs none.
    fn growth(&self, commits: &[&PartitionCommit], producer: Option<ProducerId>) -> usize {
        let commits = commits.iter().map(|commit| (&commit.partition, commit.metadata));
        let pending = |producer| {
            commits.clone().map(|(partition, metadata)| self.pending.growth(producer, partition, metadata)).sum()
        };
        self.offsets.growth(commits.clone()) + producer.map_or(0, pending)
    }

    /// Validates a TxnOffsetCommit. A producer need not name the member that it commits for. If it does, a member that
    /// has lost its partitions is fenced (KIP-447).
    fn validate_transactional_commit(&mut self, ctx: &mut Context, request: &CommitRequest) -> Result<(), GroupError> {
        let requester = &request.requester;
        if requester.generation < 0 && requester.member_id.is_empty() && requester.instance_id.is_none() {
            return Ok(());
        }
        match self.membership.validate_offset_commit(ctx, request) {
            Err(GroupError::RebalanceInProgress) => Ok(()),
            // Producers know only the classic error.
            Err(GroupError::StaleMemberEpoch) => Err(GroupError::IllegalGeneration),
            outcome => outcome,
        }
    }

    pub(crate) fn delete_offsets(
        &mut self,
        ctx: &mut Context,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if self.is_blank() || !self.share.is_blank() {
            return Err(GroupError::GroupIdNotFound);
        }
        if self.membership.state() != GroupState::Empty && !self.membership.has_consumers() {
            return Err(GroupError::NonEmptyGroup);
        }
        let subscribed = self.membership.subscribed();
        let check = |partition: &TopicPartition| {
            if subscribed.may_include(&partition.topic) { Err(GroupError::GroupSubscribedToTopic) } else { Ok(()) }
        };
        let outcomes = partitions.iter().map(check).collect();
        let doomed: BTreeSet<_> = partitions.iter().filter(|partition| check(partition).is_ok()).collect();
        let tombstones = self.tombstones(|partition, _| doomed.contains(partition));
        self.write(ctx, tombstones);
        Ok(outcomes)
    }

    pub(crate) fn forget_deleted_topics(&mut self, ctx: &mut Context) {
        let tombstones = self.tombstones(|partition, committed| committed.is_orphaned(&partition.topic, ctx.image));
        self.write(ctx, tombstones);
        let image = ctx.image;
        self.share.delete_partitions(ctx, |topic| image.topic(topic).is_none());
    }

    pub(crate) fn delete(&mut self, ctx: &mut Context) -> Result<(), GroupError> {
        if self.is_blank() {
            return Err(GroupError::GroupIdNotFound);
        }
        if self.membership.state() != GroupState::Empty || self.share.has_members() {
            return Err(GroupError::NonEmptyGroup);
        }
        self.share.delete_records(ctx);
        self.write(ctx, self.tombstones(|_, _| true));
        self.membership.delete_records(ctx);
        Ok(())
    }

    /// Schedules the next expiry check if there is none, and returns the group's next deadline.
    pub(crate) fn schedule(&mut self, ctx: &Context) -> Instant {
        let interval = ctx.config.offsets_retention_check_interval.max(MIN_EXPIRY_INTERVAL);
        let check = *self.expiry_check.get_or_insert_with(|| ctx.now.instant + interval);
        self.membership.next_deadline().into_iter().chain(self.share.next_deadline()).fold(check, Instant::min)
    }

    pub(crate) fn handle_timeout(&mut self, ctx: &mut Context) {
        self.membership.handle_timeout(ctx);
        self.share.handle_timeout(ctx);
        if self.expiry_check.take_if(|check| *check <= ctx.now.instant).is_some() && ctx.now.may_expire {
            self.expire(ctx);
        }
    }

    /// Deletes old offsets of topics that no member subscribes to (KIP-211). An empty group goes with its last offset.
    fn expire(&mut self, ctx: &mut Context) {
        if !matches!(self.membership.state(), GroupState::Empty | GroupState::Stable) || !self.pending.is_empty() {
            return;
        }
        let subscribed = self.membership.subscribed();
        let emptied = self.membership.empty_since().unwrap_or(Timestamp(0));
        let tombstones = self.tombstones(|partition, committed| {
            let expires = committed.expires.unwrap_or(committed.at.max(emptied) + ctx.config.offsets_retention);
            expires <= ctx.now.wall && !subscribed.may_include(&partition.topic)
        });
        self.write(ctx, tombstones);
        if self.membership.is_deserted() && self.offsets.is_empty() {
            self.membership.delete_records(ctx);
        }
    }

    /// Tombstones for the offsets that are `doomed`. Each also deletes its partition's pending offsets.
    fn tombstones(&self, doomed: impl Fn(&TopicPartition, &CommittedOffset) -> bool) -> Vec<GroupRecord> {
        let doomed = self
            .offsets
            .iter()
            .chain(self.pending.iter())
            .filter(|(partition, committed)| doomed(partition, committed));
        let partitions: BTreeSet<_> = doomed.map(|(partition, _)| partition).collect();
        partitions.into_iter().map(|partition| GroupRecord::Offset(partition, None)).collect()
    }

    pub(crate) fn write(&mut self, ctx: &mut Context, records: Vec<GroupRecord>) {
        let group = ctx.group;
        ctx.write(records.iter().map(|record| record.encode(group)));
        records.into_iter().for_each(|record| self.apply(record));
    }
}
