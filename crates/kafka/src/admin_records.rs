//! Searches and writes records for the admin API. That is done here, since it draws on the quotas of Kafka's clients.
//!
//! A search pays for the bytes that it scans, as a consumer would that fetched them all, and for its thread's time.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use raftsman_broker::{Broker, Replica};
use raftsman_ids::{Offset, PartitionId};
use raftsman_peer::records::{LocateRecords, RecordScan, Requester, ScanRecords, WriteOutcome, WriteRecord};
use raftsman_peer::{Failure, Handler};
use raftsman_security::{Identity, Principal};

use crate::clients::{ClientMeter, Clients};
use crate::quota::{Accounts, ClientQuotas};

/// How many partitions' offsets are looked up at once. One that is tiered may wait for the bucket.
const LOOKUPS_AT_ONCE: usize = 16;

pub(crate) struct AdminRecords {
    pub(crate) broker: Arc<Broker>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) clients: Arc<Clients>,
}

impl AdminRecords {
    fn replica(&self, id: PartitionId) -> Result<Arc<Replica>, Failure> {
        let replica = self.broker.cluster.view().replica(id).cloned();
        replica.map_err(|_| Failure::Unavailable(format!("the leader of partition {} has no such log", id.index)))
    }

    /// Finds a requester's quotas, and counts its request in the list of clients.
    fn admit(&self, Requester { user, host, client_id }: &Requester, bytes: usize) -> (ClientQuotas, ClientMeter) {
        let mut quotas = ClientQuotas::new(self.accounts.clone());
        quotas.bind(self.broker.cluster.peek_view().image.quotas(), user, client_id);
        let mut usage = ClientMeter::default();
        usage.count_in(self.clients.tally_of(&Identity { principal: Principal::named(user), host: *host }, client_id));
        usage.received(bytes);
        (quotas, usage)
    }
}

impl Handler<LocateRecords> for AdminRecords {
    async fn handle(self: Arc<Self>, request: LocateRecords) -> Result<Vec<Result<Range<Offset>, Failure>>, Failure> {
        let LocateRecords { partitions, since, reads_committed } = request;
        let locate = async |id| self.replica(id)?.locate_records(since, reads_committed).await;
        Ok(stream::iter(Vec::from_iter(partitions.into_iter().map(locate))).buffered(LOOKUPS_AT_ONCE).collect().await)
    }
}

impl Handler<ScanRecords> for AdminRecords {
    async fn handle(self: Arc<Self>, request: ScanRecords) -> Result<RecordScan, Failure> {
        let replica = self.replica(request.partition)?;
        let (mut quotas, usage) = self.admit(&request.requester, 0);
        quotas.pay_for_time();
        quotas.pay_for_fetch(0);
        if let Some(throttle) = quotas.take_delay() {
            usage.throttled(throttle.min(RecordScan::MAX_PAUSE));
            return Ok(RecordScan { next: request.offsets.start, throttle, ..RecordScan::default() });
        }
        let max_bytes = quotas.fetch_allowance().map_or(usize::MAX, |allowance| allowance.bytes as usize);
        let pay = move |bytes, work| {
            usage.sent(bytes);
            quotas.owe_for_fetch(bytes);
            quotas.stopwatch.add(work);
            quotas.pay_for_time();
        };
        replica.scan_records(request, max_bytes, pay).await
    }
}

impl Handler<WriteRecord> for AdminRecords {
    async fn handle(self: Arc<Self>, record: WriteRecord) -> Result<WriteOutcome, Failure> {
        let (mut quotas, _) = self.admit(&record.requester, record.size());
        quotas.pay_for_produce(0);
        if let Some(delay) = quotas.take_delay() {
            let seconds = delay.as_millis().div_ceil(1000);
            return Ok(WriteOutcome::NotAppended(format!("you are over your producer_byte_rate for {seconds} s more")));
        }
        quotas.pay_for_produce(record.size());
        self.broker.write_record(&record).await
    }
}
