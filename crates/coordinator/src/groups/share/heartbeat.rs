//! ShareGroupHeartbeat, by which a member joins, stays and leaves.

use std::sync::Arc;

use super::{Member, ShareGroup, ShareGroupRecord};
use crate::groups::context::Context;
use crate::groups::description::RebalanceCause;
use crate::groups::{GroupError, GroupRefusal, HeartbeatResponse};
use crate::record::reader::fits_a_string;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

/// A member's heartbeat. A field that is `None` has not changed.
#[derive(Clone, Debug)]
pub struct ShareHeartbeatRequest<'a> {
    pub group: &'a str,
    pub member_id: &'a str,
    pub member_epoch: i32,
    pub rack: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub topics: Option<Vec<&'a str>>,
}

impl ShareGroup {
    pub(crate) fn heartbeat(
        &mut self,
        ctx: &mut Context,
        request: &ShareHeartbeatRequest,
    ) -> Result<HeartbeatResponse, GroupRefusal> {
        request.validate()?;
        let (id, settings) = (Arc::<str>::from(request.member_id), ctx.share_settings());
        let respond = |member_epoch, assignment| HeartbeatResponse {
            member_id: id.clone(),
            member_epoch,
            heartbeat_interval: settings.heartbeat_interval,
            assignment,
        };
        match (request.member_epoch, self.members.contains_key(&id)) {
            (JOIN_EPOCH, false) if self.members.len() >= settings.max_size => {
                let message = format!("the group has {} members, which is group.share.max.size", settings.max_size);
                return Err(GroupError::GroupMaxSizeReached.because(message));
            }
            (JOIN_EPOCH, _) => {}
            (_, false) => return Err(GroupError::UnknownMemberId.into()),
            (LEAVE_EPOCH, true) => {
                self.remove_member(ctx, &id, RebalanceCause::Left { member: id.clone(), reason: None });
                return Ok(respond(LEAVE_EPOCH, None));
            }
            (epoch, true) if epoch > self.epoch() => return Err(GroupError::FencedMemberEpoch.into()),
            _ => {}
        }
        self.update_member(ctx, &id, request)?;
        self.sessions.set(&id, ctx.now.instant + settings.session_timeout);

        let is_behind = request.member_epoch != self.epoch() || request.topics.is_some();
        let assignment = is_behind.then(|| self.assignment(&id, ctx.image));
        let topics = assignment.iter().flatten().map(|partition| partition.topic).collect();
        if let Err(error) = self.add_partitions_of(ctx, topics) {
            // The member gives up on this error, and its partitions would wait for its session to end.
            self.remove_member(ctx, &id, RebalanceCause::TooLargeToStore);
            return Err(error);
        }
        self.member_epochs.insert(id.clone(), self.epoch());
        Ok(respond(self.epoch(), assignment))
    }

    /// Stores what is new of a member, and begins an epoch if that changes the assignments.
    fn update_member(
        &mut self,
        ctx: &mut Context,
        id: &Arc<str>,
        request: &ShareHeartbeatRequest,
    ) -> Result<(), GroupRefusal> {
        let before = self.members.get(id);
        let is_same_client =
            |member: &Member| (&*member.client_id, &*member.client_host) == (request.client_id, request.client_host);
        if request.topics.is_none() && request.rack.is_none() && before.is_some_and(is_same_client) {
            return Ok(());
        }
        let kept = before.cloned().unwrap_or_default();
        let member = Member {
            rack: request.rack.map(Arc::from).or(kept.rack),
            client_id: request.client_id.into(),
            client_host: request.client_host.into(),
            topics: request.topics.as_ref().map_or(kept.topics, |names| names.iter().copied().map(Arc::from).collect()),
        };
        let cause = match before {
            None => Some(RebalanceCause::Joined { member: id.clone(), reason: None }),
            Some(before) if *before == member => return Ok(()),
            Some(before) => {
                (before.topics != member.topics).then(|| RebalanceCause::Resubscribed { member: id.clone() })
            }
        };
        ctx.check_room_for_members(member.bytes(id).saturating_sub(before.map_or(0, |before| before.bytes(id))))
            .map_err(|error| error.because("the members of this broker's groups fill group.members.max.bytes"))?;
        let record = ShareGroupRecord::Member(id.clone(), Some(member));
        if !ctx.fits_a_batch(&record.encode(ctx.group)) {
            return Err(GroupError::InvalidRequest.because("the subscription does not fit in one record batch"));
        }
        self.write(ctx, [record]);
        cause.into_iter().for_each(|cause| self.begin_epoch(ctx, cause));
        Ok(())
    }
}

impl ShareHeartbeatRequest<'_> {
    fn validate(&self) -> Result<(), GroupRefusal> {
        let topics = self.topics.as_deref().unwrap_or_default();
        let mut texts =
            [self.group, self.member_id, self.client_id].into_iter().chain(self.rack).chain(topics.to_vec());
        let fault = match self.member_epoch {
            _ if self.group.trim().is_empty() => "the group id is empty",
            _ if self.member_id.trim().is_empty() => "the member id is empty",
            _ if self.rack.is_some_and(str::is_empty) => "the rack id is empty",
            _ if !texts.all(fits_a_string) => "an id or a topic's name is longer than 32,767 bytes",
            epoch if epoch < LEAVE_EPOCH => "the member epoch is below -1",
            JOIN_EPOCH if topics.is_empty() => "a member that joins must name its topics",
            _ => return Ok(()),
        };
        Err(GroupError::InvalidRequest.because(fault))
    }
}
