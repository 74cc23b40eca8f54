//! Answering the admin API's searches. They are served from here, since they draw on the quotas of Kafka's clients.
//!
//! A search pays for the bytes that it scans, as a consumer would that fetched them all, and for its thread's time.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use raftsman_broker::{Cluster, Replica};
use raftsman_ids::{Offset, PartitionId};
use raftsman_peer::search::{LocateRecords, RecordScan, ScanRecords, Searcher};
use raftsman_peer::{Failure, Handler};
use raftsman_security::{Identity, Principal};

use crate::clients::{ClientMeter, Clients};
use crate::quota::{Accounts, ClientQuotas};

/// How many partitions' offsets are looked up at once. One that is tiered may wait for the bucket.
const LOOKUPS_AT_ONCE: usize = 16;

pub(crate) struct Searches {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) clients: Arc<Clients>,
}

impl Searches {
    fn replica(&self, id: PartitionId) -> Result<Arc<Replica>, Failure> {
        let replica = self.cluster.view().replica(id).cloned();
        replica.map_err(|_| Failure::Unavailable(format!("the leader of partition {} has no such log", id.index)))
    }

    fn admit(&self, Searcher { user, host, client_id }: &Searcher) -> (ClientQuotas, ClientMeter) {
        let (mut quotas, mut usage) = (ClientQuotas::new(self.accounts.clone()), ClientMeter::default());
        quotas.bind(self.cluster.peek_view().image.quotas(), user, client_id);
        usage.count_in(self.clients.tally_of(&Identity { principal: Principal::named(user), host: *host }, client_id));
        usage.received(0);
        (quotas, usage)
    }
}

impl Handler<LocateRecords> for Searches {
    async fn handle(self: Arc<Self>, request: LocateRecords) -> Result<Vec<Result<Range<Offset>, Failure>>, Failure> {
        let LocateRecords { partitions, since, reads_committed } = request;
        let locate = async |id| self.replica(id)?.locate_records(since, reads_committed).await;
        Ok(stream::iter(Vec::from_iter(partitions.into_iter().map(locate))).buffered(LOOKUPS_AT_ONCE).collect().await)
    }
}

impl Handler<ScanRecords> for Searches {
    async fn handle(self: Arc<Self>, request: ScanRecords) -> Result<RecordScan, Failure> {
        let (replica, (mut quotas, usage)) = (self.replica(request.partition)?, self.admit(&request.searcher));
        quotas.pay_for_time();
        quotas.pay_for_fetch(0);
        if let Some(throttle) = quotas.take_delay() {
            usage.throttled(throttle.min(RecordScan::MAX_PAUSE));
            return Ok(RecordScan { next: request.offsets.start, throttle, ..RecordScan::default() });
        }
        let max_bytes = quotas.fetch_allowance().map_or(usize::MAX, |allowance| allowance.bytes as usize);
        let (scan, work) = replica.scan_records(request, max_bytes).await?;
        usage.sent(scan.bytes);
        quotas.owe_for_fetch(scan.bytes);
        quotas.stopwatch.add(work);
        quotas.pay_for_time();
        Ok(scan)
    }
}
