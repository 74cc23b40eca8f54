//! A member that uses the classic protocol, in a group of either kind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::groups::context::Context;
use crate::groups::{GroupError, JoinRequest};
use crate::record::millis;
use crate::record::reader::fits_a_string;

/// The memory of a member id that has been handed out, at its longest.
pub(crate) const PENDING_MEMBER_BYTES: usize = 450;
/// The memory of a member in a classic group's maps, and of one of its protocols, without their names and contents.
const MEMBER_BYTES: usize = 600;
const PROTOCOL_BYTES: usize = 128;
/// The most protocols that a member may offer. Clients offer one for each of their assignors, which are a handful.
const MAX_PROTOCOLS: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct ClassicMember {
    pub(crate) info: MemberInfo,
    pub(crate) protocols: Protocols,
    pub(crate) assignment: Bytes,
}

/// The protocols that a member supports, each with its metadata, the most preferred first. Never empty.
pub(crate) type Protocols = Vec<(Arc<str>, Bytes)>;

/// The ids and timeouts that a member gives when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberInfo {
    pub(crate) id: Arc<str>,
    pub(crate) instance_id: Option<Arc<str>>,
    pub(crate) client_id: Arc<str>,
    pub(crate) client_host: Arc<str>,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) session_timeout: Duration,
}

/// The members that a live group takes with it when it changes protocol.
#[derive(Debug)]
pub(crate) struct MigratingGroup {
    /// The latest generation or epoch that any member has been given.
    pub(crate) generation: i32,
    /// Whether every member has its final assignment for that generation.
    pub(crate) is_stable: bool,
    /// Each member, with the generation that it was last given.
    pub(crate) members: Vec<(ClassicMember, i32)>,
}

/// How many of a group's classic members support each protocol.
#[derive(Debug, Default)]
pub(crate) struct ProtocolSupport {
    members: usize,
    by_name: BTreeMap<Arc<str>, usize>,
}

impl ClassicMember {
    /// The member that a request describes, if it is one that can be stored.
    pub(crate) fn from_join(ctx: &Context, request: &JoinRequest, id: Arc<str>) -> Result<Self, GroupError> {
        let allowed = ctx.config.min_session_timeout..=ctx.config.max_session_timeout;
        let session_timeout = millis(request.session_timeout_ms).filter(|timeout| allowed.contains(timeout));
        let session_timeout = session_timeout.ok_or(GroupError::InvalidSessionTimeout)?;
        let names =
            [request.client_id, request.client_host, request.protocol_type, request.instance_id.unwrap_or_default()];
        if !names.into_iter().chain(request.protocols.iter().map(|(name, _)| *name)).all(fits_a_string) {
            return Err(GroupError::InvalidRequest);
        }
        // Metadata that no batch can hold could only make the group's every SyncGroup fail.
        let is_too_large = |(_, metadata): &(_, &[u8])| metadata.len() > ctx.config.max_batch_bytes;
        if request.protocols.len() > MAX_PROTOCOLS || request.protocols.iter().any(is_too_large) {
            return Err(GroupError::InvalidRequest);
        }
        let info = MemberInfo {
            id,
            instance_id: request.instance_id.map(Arc::from),
            client_id: request.client_id.into(),
            client_host: request.client_host.into(),
            rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
            session_timeout,
        };
        let protocols =
            request.protocols.iter().map(|&(name, metadata)| (name.into(), Bytes::copy_from_slice(metadata)));
        Ok(Self { info, protocols: protocols.collect(), assignment: Bytes::new() })
    }

    pub(crate) fn bytes(&self) -> usize {
        let MemberInfo { id, instance_id, client_id, client_host, .. } = &self.info;
        let names = [id, client_id, client_host].into_iter().chain(instance_id).map(|name| name.len());
        MEMBER_BYTES + names.sum::<usize>() + bytes_of_protocols(&self.protocols) + self.assignment.len()
    }

    /// The member's metadata for `protocol`, or for its favourite if it joined after that was chosen and does not
    /// support it.
    pub(crate) fn metadata(&self, protocol: Option<&str>) -> &Bytes {
        let chosen = self.protocols.iter().find(|(name, _)| Some(&**name) == protocol);
        &chosen.unwrap_or(&self.protocols[0]).1
    }
}

impl ProtocolSupport {
    pub(crate) fn add(&mut self, protocols: &Protocols) {
        self.members += 1;
        for name in distinct_names(protocols) {
            *self.by_name.entry(name.clone()).or_default() += 1;
        }
    }

    pub(crate) fn remove(&mut self, protocols: &Protocols) {
        self.members -= 1;
        for name in distinct_names(protocols) {
            if let Some(others @ 1..) = self.by_name.remove(name).map(|count| count - 1) {
                self.by_name.insert(name.clone(), others);
            }
        }
    }

    pub(crate) fn members(&self) -> usize {
        self.members
    }

    pub(crate) fn all_support(&self, protocol: &str) -> bool {
        self.by_name.get(protocol).copied().unwrap_or(0) == self.members
    }
}

pub(crate) fn bytes_of_protocols(protocols: &Protocols) -> usize {
    protocols.iter().map(|(name, metadata)| PROTOCOL_BYTES + name.len() + metadata.len()).sum()
}

/// The names of a member's protocols. A client may list one twice.
fn distinct_names(protocols: &Protocols) -> BTreeSet<&Arc<str>> {
    protocols.iter().map(|(name, _)| name).collect()
}
