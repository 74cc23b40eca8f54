//! Who is doing what: each client's traffic, errors and time throttled, for the admin API and the metrics.

mod meter;
mod series;
mod table;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_broker::Counter;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_peer::clients::{ClientMeasurements, ClientReport, DescribeClients, MeasureClients};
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
            self.table.lock().collect(time::now());
        }
    }

    /// Reads the table once it is up to date, away from the threads that serve clients.
    async fn read<T: Send + 'static>(self: Arc<Self>, read: impl FnOnce(&Table) -> T + Send + 'static) -> T {
        blocking(move || {
            let mut table = self.table.lock();
            table.collect(time::now());
            read(&table)
        })
        .await
    }
}

impl Handler<DescribeClients> for Clients {
    async fn handle(self: Arc<Self>, request: DescribeClients) -> Result<Vec<ClientReport>, Failure> {
        Ok(self.read(move |table| table.report(&request.filter)).await)
    }
}

impl Handler<MeasureClients> for Clients {
    async fn handle(self: Arc<Self>, _: MeasureClients) -> Result<ClientMeasurements, Failure> {
        let throttled_connections = self.throttled_connections.get();
        let (series, others) = self.read(|table| (table.series.named(), table.series.others)).await;
        Ok(ClientMeasurements { series, others, throttled_connections })
    }
}
