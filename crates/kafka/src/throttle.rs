//! Counting each of a connection's requests against its client, and muting the connection while that is over a quota.

use std::time::Instant;

use kafka_protocol::messages::{ApiKey, FetchRequest};
use raftsman_host::time;
use raftsman_wire::{FetchReply, Request};

use crate::caller::Caller;
use crate::clients::Clients;

#[derive(Default)]
pub(crate) struct Throttle {
    /// The client id of the latest request. Each request names one, and nearly all clients keep to the same.
    client_id: Option<String>,
    muted_until: Option<Instant>,
    /// Whether the connection has been muted since it was last sent records.
    has_waited: bool,
    has_moved_records: bool,
    deferred: Option<Box<Request>>,
}

impl Throttle {
    pub(crate) fn begin_request(&mut self, caller: &mut Caller, clients: &Clients, client_id: &str, bytes: usize) {
        let is_new = self.client_id.as_deref() != Some(client_id);
        if is_new {
            self.client_id = Some(client_id.to_owned());
            caller.usage.count_in(clients.tally_of(&caller.identity, client_id));
        }
        self.find_quotas(caller, is_new);
        caller.usage.received(bytes);
        caller.quotas.pay_for_time();
    }

    /// Keeps back the first Produce or Fetch of a client that is deep in debt, until the mute that this earns is over. The
    /// client could otherwise go on past its quota without end, with a new connection for each request.
    pub(crate) fn unless_deferred(&mut self, caller: &Caller, request: Request) -> Option<Request> {
        let is_first = matches!(request.key, ApiKey::Produce | ApiKey::Fetch | ApiKey::ShareFetch)
            && !std::mem::replace(&mut self.has_moved_records, true);
        if is_first && caller.quotas.is_overdrawn(request.key) {
            self.deferred = Some(request.into());
            return None;
        }
        Some(request)
    }

    pub(crate) fn take_deferred(&mut self) -> Option<Request> {
        self.deferred.take().map(|request| *request)
    }

    pub(crate) fn deferred_bytes(&self) -> usize {
        self.deferred.as_ref().map_or(0, |request| request.body.len())
    }

    pub(crate) fn end_request(&mut self, caller: &mut Caller) {
        if let Some(delay) = caller.quotas.take_delay() {
            caller.usage.throttled(delay);
            (self.muted_until, self.has_waited) = (Some(time::now() + delay), true);
        }
    }

    /// Until when the connection is not to be read, if that is still to come.
    pub(crate) fn muted_until(&mut self) -> Option<Instant> {
        self.muted_until.take_if(|until| *until <= time::now());
        self.muted_until
    }

    /// Ends the mute early, if the quota that caused it has been changed or removed.
    pub(crate) fn reconsider(&mut self, caller: &mut Caller) {
        if let Some(until) = self.muted_until
            && self.find_quotas(caller, false)
        {
            self.muted_until = Some(until.min(time::now() + caller.quotas.longest_debt()));
        }
    }

    /// Returns whether it had to look.
    fn find_quotas(&self, caller: &mut Caller, is_new_client: bool) -> bool {
        let view = caller.cluster.peek_view();
        let must_look = is_new_client || !caller.quotas.is_up_to_date(view.image.quotas());
        if must_look {
            let client_id = self.client_id.as_deref().unwrap_or_default();
            caller.quotas.bind(view.image.quotas(), caller.identity.principal.name(), client_id);
        }
        must_look
    }

    /// Cuts a fetch down to the client's quota, or returns false if it is to get an empty response.
    ///
    /// As in Kafka, a client in debt gets records only once it has waited. A fetch within a session is served even so,
    /// since it must move the session on.
    pub(crate) fn admit_fetch(&mut self, caller: &Caller, request: &mut FetchRequest) -> bool {
        let Some(allowance) = caller.quotas.fetch_allowance() else { return true };
        request.max_bytes = request.max_bytes.min(allowance.bytes);
        request.min_bytes = request.min_bytes.min(allowance.bytes);
        std::mem::take(&mut self.has_waited) || !allowance.is_in_debt || request.session_epoch > 0
    }

    /// Whether a ShareFetch may acquire records. A member in debt may once it has waited.
    pub(crate) fn admits_share_fetch(&mut self, caller: &Caller) -> bool {
        std::mem::take(&mut self.has_waited)
            || caller.quotas.fetch_allowance().is_none_or(|allowed| !allowed.is_in_debt)
    }

    pub(crate) fn pay_for_fetch(&self, caller: &Caller, reply: &mut FetchReply) {
        let ranges = reply.topics.iter().flat_map(|topic| &topic.partitions).flat_map(|partition| &partition.records);
        caller.quotas.pay_for_fetch(ranges.map(|range| range.length).sum());
        reply.throttle_time_ms = caller.quotas.throttle_time_ms();
    }
}
