//! The group coordinator's entry points, with one handler for each request and event.

mod loader;
mod mirrored;
mod share;
mod transactional;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use raftsman_ids::{TopicId, TopicPartition};
use raftsman_metadata::Image;
use raftsman_metadata::acl::{PatternType, ResourceType};

pub use self::loader::Loader;
pub use self::mirrored::MirroredOffset;
pub use self::share::ShareStates;
use self::transactional::GroupsByProducer;
use crate::budget::Charge;
use crate::deadlines::Deadlines;
use crate::groups::consumer::ConsumerGroup;
use crate::groups::context::Context;
use crate::groups::group::Group;
use crate::groups::member_ids::MemberIds;
use crate::groups::{
    CommitRequest, Config, ConsumerGroupDescription, Effects, GroupDescription, GroupError, GroupRefusal, GroupSummary,
    HeartbeatRequest, HeartbeatResponse, JoinRequest, LeavingMember, Offsets, RequestId, RequestingMember, SyncRequest,
    TopicAuthorizer,
};
use crate::{Now, Response};

/// The groups of one `__consumer_offsets` partition. Its state runs ahead of the partition's high watermark.
#[derive(Debug)]
pub struct Shard {
    config: Config,
    image: Image,
    groups: BTreeMap<Arc<str>, Group>,
    groups_by_producer: GroupsByProducer,
    deadlines: Deadlines,
    member_ids: MemberIds,
    effects: Effects,
    offsets_charge: Charge,
    members_charge: Charge,
}

/// One outcome for each item of a request, in the request's order.
type ItemResults = Vec<Result<(), GroupError>>;

impl Shard {
    /// Handles JoinGroup. The response comes through the effects, now or when the other members have joined.
    pub fn handle_join(&mut self, now: Now, request_id: RequestId, request: &JoinRequest) {
        let spare_id = self.member_ids.next(request.instance_id, request.client_id);
        self.with_group(now, request.group, |group, ctx| match group.as_share_group() {
            Some(_) => ctx.fail_join(request_id, request.member_id, GroupError::InconsistentGroupProtocol),
            None => group.membership.join(ctx, request_id, request, spare_id),
        });
    }

    /// Handles SyncGroup. The response comes through the effects, now or when the leader has made the assignment.
    pub fn handle_sync(&mut self, now: Now, request_id: RequestId, request: &SyncRequest) {
        self.with_group(now, request.requester.group, |group, ctx| group.membership.sync(ctx, request_id, request));
    }

    /// Handles Heartbeat. `authorizer` is the client's access to topics, or `None` if ACLs do not apply to it.
    pub fn handle_heartbeat(
        &mut self,
        now: Now,
        requester: &RequestingMember,
        authorizer: Option<&Arc<dyn TopicAuthorizer>>,
    ) -> Response<Result<(), GroupError>> {
        Response::at_once(
            self.with_group(now, requester.group, |group, ctx| group.membership.heartbeat(ctx, requester, authorizer)),
        )
    }

    pub fn handle_consumer_heartbeat(
        &mut self,
        now: Now,
        request: &HeartbeatRequest,
    ) -> Response<Result<HeartbeatResponse, GroupRefusal>> {
        let id = match request.member_id {
            "" => self.member_ids.next(request.instance_id, request.client_id),
            id => id.into(),
        };
        // Even a heartbeat that writes nothing may be the retry of one whose records are not yet committed.
        Response::once_committed(self.with_group(now, request.group, |group, ctx| {
            group.check_is_not_shared().map_err(|error| error.because("the group is a share group"))?;
            group.membership.consumer_heartbeat(ctx, request, id)
        }))
    }

    pub fn handle_leave(
        &mut self,
        now: Now,
        group: &str,
        members: &[LeavingMember],
    ) -> Response<Result<ItemResults, GroupError>> {
        let batches = self.effects.batches.len();
        let value = self.with_group(now, group, |group, ctx| group.membership.leave(ctx, members));
        Response { value, wait_for_commit: self.effects.batches.len() > batches }
    }

    pub fn handle_commit(&mut self, now: Now, request: &CommitRequest) -> Response<ItemResults> {
        let value = self.with_group(now, request.requester.group, |group, ctx| group.commit(ctx, request, None));
        Response { wait_for_commit: value.iter().any(Result::is_ok), value }
    }

    pub fn handle_delete_offsets(
        &mut self,
        now: Now,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Response<Result<ItemResults, GroupError>> {
        if group.is_empty() {
            return Response::at_once(Err(GroupError::InvalidGroupId));
        }
        Response::once_committed(self.with_group(now, group, |group, ctx| group.delete_offsets(ctx, partitions)))
    }

    pub fn handle_delete_group(&mut self, now: Now, group: &str) -> Response<Result<(), GroupError>> {
        Response::once_committed(self.with_group(now, group, Group::delete))
    }

    /// Handles new metadata. It drops the offsets of deleted topics, and rebalances the consumer groups whose topics
    /// were created, deleted or given partitions, or whose members' ACLs changed.
    pub fn handle_image(&mut self, now: Now, image: &Image) {
        if image.version() <= self.image.version() {
            return;
        }
        let before = std::mem::replace(&mut self.image, image.clone());
        let is_under_acls = |group: &Group| group.membership.consumer.is_under_acls();
        let has_new_acls = self.groups.values().any(is_under_acls) && !have_same_topic_acls(image, &before);
        let size = |image: &Image, id: &TopicId| image.topic(*id).map(|topic| topic.partitions.len());
        let mut ids = image.topics_changed_since(&before);
        ids.retain(|id| size(image, id) != size(&before, id));
        let any_deleted = ids.iter().any(|id| image.topic(*id).is_none());
        let topics = ids.into_iter().filter_map(|id| image.topic(id).or_else(|| before.topic(id)));
        let changed: Vec<_> = topics.map(|topic| topic.name.clone()).collect();
        if has_new_acls || !changed.is_empty() {
            self.with_every_group(now, |group, ctx| {
                if any_deleted {
                    group.forget_deleted_topics(ctx);
                }
                group.membership.consumer.handle_changed_topics(ctx, &changed);
                group.share.handle_changed_topics(ctx, &changed);
                if has_new_acls {
                    group.membership.consumer.handle_changed_acls(ctx.image);
                }
            });
        }
    }

    /// When [`Self::handle_timeout`] is next due. Any call on the shard may change it.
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

    /// A group's committed offsets. A group that does not exist has none.
    pub fn offsets(&self, group: &str) -> Response<&Offsets> {
        Response::once_committed(self.groups.get(group).map_or(Offsets::NONE, |group| &group.offsets))
    }

    /// The offsets of every group that has any.
    pub fn all_offsets(&self) -> Response<impl Iterator<Item = (&str, &Offsets)>> {
        let all = self.groups.iter().map(|(id, group)| (&**id, &group.offsets));
        Response::once_committed(all.filter(|(_, offsets)| !offsets.is_empty()))
    }

    pub fn describe(&self, group: &str) -> Response<Option<GroupDescription>> {
        let describe = |(id, group): (_, &Group)| match group.membership.as_consumer_group() {
            Some(group) => group.describe(id, &self.config.consumer, &self.image),
            None if !group.share.is_blank() => group.share.describe(id, &self.image),
            None => group.membership.classic.describe(id),
        };
        Response::once_committed(self.groups.get_key_value(group).map(describe))
    }

    /// Handles ConsumerGroupDescribe. `None` unless the group has `group.protocol=consumer`.
    pub fn describe_consumer_group(&self, group: &str) -> Response<Option<ConsumerGroupDescription>> {
        Response::once_committed(self.consumer_group(group).map(|group| group.describe_in_full(&self.config.consumer)))
    }

    /// Checks that the requester may fetch offsets. A member of a consumer group must give its current epoch.
    pub fn validate_offset_fetch(&self, requester: &RequestingMember) -> Result<(), GroupError> {
        self.consumer_group(requester.group).map_or(Ok(()), |group| group.validate_offset_fetch(requester))
    }

    fn consumer_group(&self, group: &str) -> Option<&ConsumerGroup> {
        self.groups.get(group)?.membership.as_consumer_group()
    }

    /// Lists the groups in order of id.
    pub fn list(&self) -> Response<Vec<GroupSummary>> {
        let summary = |(id, group): (_, &Group)| match group.as_share_group() {
            Some(group) => group.summary(id),
            None => group.membership.summary(id),
        };
        Response::once_committed(self.groups.iter().map(summary).collect())
    }

    fn with_every_group(&mut self, now: Now, act: impl Fn(&mut Group, &mut Context)) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_group(now, &id, &act);
        }
    }

    /// Runs `act` on a group. A missing group is created blank, and one that is left blank is removed.
    fn with_group<T>(&mut self, now: Now, id: &str, act: impl FnOnce(&mut Group, &mut Context) -> T) -> T {
        let id = self.groups.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let group = self.groups.entry(id.clone()).or_default();
        let (config, image) = (&self.config, &self.image);
        let mut ctx =
            Context { now, group: &id, config, image, effects: &mut self.effects, account: group.account, room: 0 };
        let outcome = act(group, &mut ctx);
        let (before, after) = (group.settle_account(&id), group.account.charged);
        self.offsets_charge.resize(before.offsets, after.offsets);
        self.members_charge.resize(before.members, after.members);
        if group.is_blank() {
            self.groups.remove(&id);
            self.deadlines.remove(&id);
        } else {
            self.deadlines.set(&id, group.schedule(&ctx));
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
