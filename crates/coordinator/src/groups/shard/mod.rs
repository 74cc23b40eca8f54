mod loader;
mod transactional;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::{TopicId, TopicPartition};
use raftsman_metadata::Image;
use raftsman_metadata::acl::{PatternType, ResourceType};

pub use self::loader::Loader;
use self::transactional::Involved;
use crate::deadlines::Deadlines;
use crate::groups::classic::MemberIds;
use crate::groups::consumer::Incremental;
use crate::groups::effects::Step;
use crate::groups::group::Group;
use crate::groups::{
    CommitRequest, Config, ConsumerGroupDescription, Effects, GroupDescription, GroupError, GroupSummary,
    HeartbeatError, HeartbeatRequest, HeartbeatResponse, JoinRequest, LeavingMember, Offsets, RequestId,
    RequestingMember, SyncRequest,
};
use crate::{Now, Response};

/// The groups of one `__consumer_offsets` partition. Its state runs ahead of the partition's high watermark.
#[derive(Debug)]
pub struct Shard {
    config: Config,
    image: Image,
    groups: BTreeMap<Arc<str>, Group>,
    involved: Involved,
    deadlines: Deadlines,
    member_ids: MemberIds,
    effects: Effects,
}

/// One outcome for each item of a request, in the request's order.
type Outcomes = Vec<Result<(), GroupError>>;

impl Shard {
    /// The reply comes through the effects, now or when the other members have joined.
    pub fn handle_join(&mut self, now: Now, ticket: RequestId, request: &JoinRequest) {
        let spare_id = self.member_ids.next(request.instance_id, request.client_id);
        self.with_group(now, request.group, |group, step| group.membership.join(step, ticket, request, spare_id));
    }

    /// The reply comes through the effects, now or when the leader has made the assignment.
    pub fn handle_sync(&mut self, now: Now, ticket: RequestId, request: &SyncRequest) {
        self.with_group(now, request.requester.group, |group, step| {
            group.membership.classic.sync(step, ticket, request)
        });
    }

    pub fn handle_heartbeat(&mut self, now: Now, requester: &RequestingMember) -> Response<Result<(), GroupError>> {
        Response::at_once(
            self.with_group(now, requester.group, |group, step| group.membership.classic.heartbeat(step, requester)),
        )
    }

    pub fn handle_consumer_heartbeat(
        &mut self,
        now: Now,
        request: &HeartbeatRequest,
    ) -> Response<Result<HeartbeatResponse, HeartbeatError>> {
        let id = match request.member_id {
            "" => self.member_ids.next(request.instance_id, request.client_id),
            id => id.into(),
        };
        // Even one that writes nothing may repeat a request whose records are not yet committed.
        Response::once_committed(
            self.with_group(now, request.group, |group, step| group.membership.consumer_heartbeat(step, request, id)),
        )
    }

    pub fn handle_leave(
        &mut self,
        now: Now,
        group: &str,
        leavers: &[LeavingMember],
    ) -> Response<Result<Outcomes, GroupError>> {
        let batches = self.effects.batches.len();
        let value = self.with_group(now, group, |group, step| group.membership.leave(step, leavers));
        Response { value, wait_for_commit: self.effects.batches.len() > batches }
    }

    pub fn handle_commit(&mut self, now: Now, request: &CommitRequest) -> Response<Outcomes> {
        let value = self.with_group(now, request.requester.group, |group, step| group.commit(step, request, None));
        Response { wait_for_commit: value.iter().any(Result::is_ok), value }
    }

    pub fn handle_delete_offsets(
        &mut self,
        now: Now,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Response<Result<Outcomes, GroupError>> {
        if group.is_empty() {
            return Response::at_once(Err(GroupError::InvalidGroupId));
        }
        Response::once_committed(self.with_group(now, group, |group, step| group.delete_offsets(step, partitions)))
    }

    pub fn handle_delete_group(&mut self, now: Now, group: &str) -> Response<Result<(), GroupError>> {
        Response::once_committed(self.with_group(now, group, Group::delete))
    }

    /// Drops the offsets of deleted topics, and rebalances the groups whose topics have come, gone or grown, or whose
    /// members' rights have changed.
    pub fn handle_image(&mut self, now: Now, image: &Image) {
        if image.version() <= self.image.version() {
            return;
        }
        let before = std::mem::replace(&mut self.image, image.clone());
        let is_under_acls = |group: &Group| group.membership.incremental.is_under_acls();
        let has_new_acls = self.groups.values().any(is_under_acls) && !have_same_topic_acls(image, &before);
        let size = |image: &Image, id: &TopicId| image.topic(*id).map(|topic| topic.partitions.len());
        let mut ids = image.topics_changed_since(&before);
        ids.retain(|id| size(image, id) != size(&before, id));
        let any_deleted = ids.iter().any(|id| image.topic(*id).is_none());
        let topics = ids.into_iter().filter_map(|id| image.topic(id).or_else(|| before.topic(id)));
        let changed: Vec<_> = topics.map(|topic| topic.name.clone()).collect();
        if has_new_acls || !changed.is_empty() {
            self.with_every_group(now, |group, step| {
                if any_deleted {
                    group.forget_deleted_topics(step);
                }
                group.membership.incremental.handle_changed_topics(step, &changed);
                if has_new_acls {
                    group.membership.incremental.handle_changed_acls(step.image);
                }
            });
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
    pub fn offsets(&self, group: &str) -> Response<&Offsets> {
        Response::once_committed(self.groups.get(group).map_or(Offsets::NONE, |group| &group.offsets))
    }

    pub fn describe(&self, group: &str) -> Response<Option<GroupDescription>> {
        let describe = |(id, group): (_, &Group)| match group.membership.as_incremental() {
            Some(group) => group.describe(id, &self.config.consumer, &self.image),
            None => group.membership.classic.describe(id),
        };
        Response::once_committed(self.groups.get_key_value(group).map(describe))
    }

    /// `None` unless it is a group with `group.protocol=consumer`.
    pub fn describe_consumer_group(&self, group: &str) -> Response<Option<ConsumerGroupDescription>> {
        Response::once_committed(self.incremental(group).map(|group| group.describe_in_full(&self.config.consumer)))
    }

    /// Whether offsets may be read. A member with `group.protocol=consumer` must know its epoch.
    pub fn validate_offset_fetch(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        self.incremental(requester.group).map_or(Ok(()), |group| group.validate_offset_fetch(requester))
    }

    fn incremental(&self, group: &str) -> Option<&Incremental> {
        self.groups.get(group)?.membership.as_incremental()
    }

    /// In order of id.
    pub fn list(&self) -> Response<Vec<GroupSummary>> {
        Response::once_committed(self.groups.iter().map(|(id, group)| group.membership.summary(id)).collect())
    }

    fn with_every_group(&mut self, now: Now, act: impl Fn(&mut Group, &mut Step)) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_group(now, &id, &act);
        }
    }

    /// A group that does not exist is lent as a blank one, and one that is left blank ceases to exist.
    fn with_group<T>(&mut self, now: Now, id: &str, act: impl FnOnce(&mut Group, &mut Step) -> T) -> T {
        let id = self.groups.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let group = self.groups.entry(id.clone()).or_default();
        let (config, image) = (&self.config, &self.image);
        let mut step = Step { now, group: &id, config, image, effects: &mut self.effects, room: 0 };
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

fn have_same_topic_acls(one: &Image, other: &Image) -> bool {
    let are_same = |pattern| {
        one.acls().of_kind(ResourceType::Topic, pattern).eq(other.acls().of_kind(ResourceType::Topic, pattern))
    };
    [PatternType::Literal, PatternType::Prefixed].into_iter().all(are_same)
}
