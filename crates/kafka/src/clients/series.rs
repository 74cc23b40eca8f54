//! The few clients that have metrics of their own. Every series costs Prometheus memory, and clients choose their ids.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_peer::clients::{ClientSeries, ClientUsage};

const MAX_SERIES: usize = 100;
/// A series that has not moved for this long makes room.
const MAX_IDLE: Duration = Duration::from_secs(600);
/// To take the place of the quietest series, a client needs twice its traffic and this many bytes a second more.
const MARGIN: f64 = 10_000.0;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ClientName {
    pub(super) principal: String,
    pub(super) client_id: String,
}

#[derive(Default)]
pub(super) struct SeriesSet {
    named: HashMap<Arc<ClientName>, Series>,
    pub(super) others: ClientUsage,
    /// The busiest client of this round that has no series, with its traffic.
    contender: Option<(Arc<ClientName>, f64)>,
}

struct Series {
    total: ClientUsage,
    /// Bytes a second, summed over this round.
    traffic: f64,
    moved_at: Instant,
}

impl SeriesSet {
    /// Adds what a client has done from one address in this round.
    pub(super) fn add(&mut self, name: &Arc<ClientName>, usage: ClientUsage, traffic: f64, now: Instant) {
        let has_moved = usage != ClientUsage::default();
        if has_moved && self.named.len() < MAX_SERIES {
            self.named.entry(name.clone()).or_insert_with(|| Series::new(now));
        }
        if let Some(series) = self.named.get_mut(name) {
            series.total += usage;
            series.traffic += traffic;
            series.moved_at = if has_moved { now } else { series.moved_at };
        } else {
            self.others += usage;
            if self.contender.as_ref().is_none_or(|(_, most)| traffic > *most) {
                self.contender = Some((name.clone(), traffic));
            }
        }
    }

    /// Ends a round. One client at most wins a place, so that the series change slowly.
    pub(super) fn end_round(&mut self, now: Instant) {
        if let Some((contender, traffic)) = self.contender.take()
            && let Some((quietest, series)) = self.named.iter().min_by(|a, b| a.1.traffic.total_cmp(&b.1.traffic))
            && traffic > 2.0 * series.traffic + MARGIN
        {
            self.named.remove(&quietest.clone());
            self.named.insert(contender, Series::new(now));
        }
        self.named.retain(|_, series| now < series.moved_at + MAX_IDLE);
        self.named.values_mut().for_each(|series| series.traffic = 0.0);
    }

    pub(super) fn named(&self) -> Vec<ClientSeries> {
        let named = self.named.iter().map(|(name, series)| ClientSeries {
            principal: name.principal.clone(),
            client_id: name.client_id.clone(),
            total: series.total,
        });
        named.collect()
    }
}

impl Series {
    fn new(now: Instant) -> Self {
        Self { total: ClientUsage::default(), traffic: 0.0, moved_at: now }
    }
}
