use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::{TopicName, TopicPartition};

use crate::classic::MemberIds;
use crate::deadlines::Deadlines;
use crate::effects::Step;
use crate::group::Group;
use crate::stored::Change;
use crate::{
    Answer, Caller, CommitRequest, Config, Effects, GroupDescription, GroupError, GroupSummary, JoinRequest, Leaver,
    MalformedRecord, Now, Offsets, SyncRequest, Ticket,
};

/// The groups of one `__consumer_offsets` partition. Its state runs ahead of the partition's high watermark.
#[derive(Debug)]
pub struct Shard {
    config: Config,
    groups: BTreeMap<Arc<str>, Group>,
    deadlines: Deadlines,
    member_ids: MemberIds,
    effects: Effects,
}

/// One outcome for each item of a request, in the request's order.
type Outcomes = Vec<Result<(), GroupError>>;

impl Shard {
    /// The reply comes through the effects, now or when the other members have joined.
    pub fn handle_join(&mut self, now: Now, ticket: Ticket, request: &JoinRequest) {
        let spare_id = self.member_ids.next(request);
        self.with_group(now, request.group, |group, step| group.membership.join(step, ticket, request, spare_id));
    }

    /// The reply comes through the effects, now or when the leader has made the assignment.
    pub fn handle_sync(&mut self, now: Now, ticket: Ticket, request: &SyncRequest) {
        self.with_group(now, request.caller.group, |group, step| group.membership.sync(step, ticket, request));
    }

    pub fn handle_heartbeat(&mut self, now: Now, caller: &Caller) -> Answer<Result<(), GroupError>> {
        Answer::at_once(self.with_group(now, caller.group, |group, step| group.membership.heartbeat(step, caller)))
    }

    pub fn handle_leave(&mut self, now: Now, group: &str, leavers: &[Leaver]) -> Answer<Result<Outcomes, GroupError>> {
        let batches = self.effects.batches.len();
        let value = self.with_group(now, group, |group, step| group.membership.leave(step, leavers));
        Answer { value, wait_for_commit: self.effects.batches.len() > batches }
    }

    pub fn handle_commit(&mut self, now: Now, request: &CommitRequest) -> Answer<Outcomes> {
        let value = self.with_group(now, request.caller.group, |group, step| group.commit(step, request));
        Answer { wait_for_commit: value.iter().any(Result::is_ok), value }
    }

    pub fn handle_delete_offsets(
        &mut self,
        now: Now,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Answer<Result<Outcomes, GroupError>> {
        if group.is_empty() {
            return Answer::at_once(Err(GroupError::InvalidGroupId));
        }
        Answer::once_committed(self.with_group(now, group, |group, step| group.delete_offsets(step, partitions)))
    }

    pub fn handle_delete_group(&mut self, now: Now, group: &str) -> Answer<Result<(), GroupError>> {
        Answer::once_committed(self.with_group(now, group, Group::delete))
    }

    /// Drops every group's offsets for these topics. Call it after a load too, for deletions that no leader saw.
    pub fn handle_deleted_topics(&mut self, now: Now, is_deleted: impl Fn(&TopicName) -> bool) {
        let affected =
            self.groups.iter().filter(|(_, group)| group.offsets.topics().any(|(topic, _)| is_deleted(topic)));
        for id in affected.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.with_group(now, &id, |group, step| group.forget_topics(step, &is_deleted));
        }
    }

    /// Any call may move this.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub fn handle_timeout(&mut self, now: Now) {
        while let Some(id) = self.deadlines.pop_due(now.instant) {
            self.with_group(now, &id, Group::handle_timeout);
        }
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    /// A group that does not exist has none.
    pub fn offsets(&self, group: &str) -> Answer<&Offsets> {
        Answer::once_committed(self.groups.get(group).map_or(Offsets::NONE, |group| &group.offsets))
    }

    pub fn describe(&self, group: &str) -> Answer<Option<GroupDescription>> {
        Answer::once_committed(self.groups.get_key_value(group).map(|(id, group)| group.membership.describe(id)))
    }

    /// In order of id.
    pub fn list(&self) -> Answer<Vec<GroupSummary>> {
        Answer::once_committed(self.groups.iter().map(|(id, group)| group.membership.summary(id)).collect())
    }

    /// A group that does not exist is lent as a blank one, and one that is left blank ceases to exist.
    fn with_group<T>(&mut self, now: Now, id: &str, act: impl FnOnce(&mut Group, &mut Step) -> T) -> T {
        let id = self.groups.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let group = self.groups.entry(id.clone()).or_default();
        let mut step = Step { now, group: &id, config: &self.config, effects: &mut self.effects };
        let outcome = act(group, &mut step);
        if group.is_blank() {
            self.groups.remove(&id);
            self.deadlines.remove(&id);
        } else {
            self.deadlines.set(&id, group.schedule(&step));
        }
        outcome
    }
}

/// Builds a [`Shard`] from its partition's records.
#[derive(Debug, Default)]
pub struct Loader {
    groups: BTreeMap<Arc<str>, Group>,
}

impl Loader {
    /// Records of unknown types are skipped. After an error the record has had no effect, and loading can go on.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), MalformedRecord> {
        let Some((id, change)) = Change::decode(key, value)? else { return Ok(()) };
        let group = self.groups.entry(id.into()).or_default();
        group.apply(change);
        if group.is_blank() {
            self.groups.remove(id);
        }
        Ok(())
    }

    /// Every member's session starts now. `unique` is random: it keeps new member ids apart from all earlier ones.
    pub fn finish(self, config: Config, now: Now, unique: u128) -> Shard {
        let ids: Vec<_> = self.groups.keys().cloned().collect();
        let mut shard = Shard {
            config,
            groups: self.groups,
            deadlines: Deadlines::default(),
            member_ids: MemberIds::starting_at(unique),
            effects: Effects::default(),
        };
        for id in ids {
            shard.with_group(now, &id, |group, step| group.membership.resume(step));
        }
        shard
    }
}

/// Which of `count` partitions holds a group: Kafka's choice, by Java's hash of the id.
pub fn partition_for(group: &str, count: i32) -> i32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_placed_by_javas_hash() {
        // Their hashes are 0, 99162322, -264365365, the lowest integer, and 1772899 from a surrogate pair.
        for (group, partition) in
            [("", 0), ("hello", 22), ("email-send-group", 15), ("polygenelubricants", 0), ("😀", 49)]
        {
            assert_eq!(partition_for(group, 50), partition, "{group}");
        }
    }
}
