//! Who is doing what: each client's traffic, errors and time throttled, for the admin API and the metrics.

mod meter;
mod series;
mod table;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use raftsman_broker::Counter;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_peer::clients::{
    ClientMeasurements, ClientReport, DescribeClients, ListTopicProducers, MeasureClients, TopicProducer,
};
use raftsman_peer::{Failure, Handler};
use raftsman_security::Identity;

pub(crate) use meter::ClientMeter;
use meter::Tally;
use table::Table;

const COLLECTION_INTERVAL: Duration = Duration::from_secs(2);

/// One broker's clients. A connection takes the lock only when it first gives a client id, or gives another.
pub(crate) struct Clients {
    table: Mutex<Table>,
    pub(crate) throttled_connections: Counter,
}

impl Clients {
    pub(crate) fn new() -> Self {
        Self { table: Table::new(time::now()).into(), throttled_connections: Counter::default() }
    }

    pub(crate) fn tally_of(&self, identity: &Identity, client_id: &str) -> Arc<Tally> {
        self.table.lock().tally_of(identity, client_id, time::now())
    }

    pub(crate) async fn collect_periodically(self: Arc<Self>) {
        loop {
            tokio::time::sleep(COLLECTION_INTERVAL).await;
            drop(self.collected());
        }
    }

    fn collected(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        table.collect(time::now());
        table
    }
}

impl Handler<DescribeClients> for Clients {
    async fn handle(self: Arc<Self>, request: DescribeClients) -> Result<Vec<ClientReport>, Failure> {
        Ok(blocking(move || {
            let reports = self.collected().report();
            table::ranked(reports, &request.filter)
        })
        .await)
    }
}

impl Handler<MeasureClients> for Clients {
    async fn handle(self: Arc<Self>, _: MeasureClients) -> Result<ClientMeasurements, Failure> {
        let throttled_connections = self.throttled_connections.get();
        let series = &self.collected().series;
        Ok(ClientMeasurements { series: series.named(), others: series.others, throttled_connections })
    }
}

impl Handler<ListTopicProducers> for Clients {
    async fn handle(self: Arc<Self>, request: ListTopicProducers) -> Result<Vec<TopicProducer>, Failure> {
        Ok(blocking(move || self.collected().producers_of(&request.0)).await)
    }
}
