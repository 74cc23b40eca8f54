//! Every client that is connected, and the busiest of those that have lately left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_ids::TopicId;
use raftsman_peer::clients::{ClientReport, ClientUsage, TopicProducer};
use raftsman_security::Identity;

use super::meter::{Tally, clipped};
use super::series::{ClientName, SeriesSet};

/// How many clients with no connection are kept. Up to twice as many gather before the quietest are forgotten.
const MAX_DEPARTED: usize = 1000;
const DEPARTED_LIFETIME: Duration = Duration::from_secs(600);
const MAX_REPORTED: usize = 5000;
/// How many topics are remembered for one client, each for [`DEPARTED_LIFETIME`] after it last wrote there.
const MAX_TOPICS: usize = 1000;
/// The time constant of the rates' moving average.
const MEMORY: Duration = Duration::from_secs(5);

pub(super) struct Table {
    entries: HashMap<(Arc<ClientName>, IpAddr), Entry>,
    pub(super) series: SeriesSet,
    collected_at: Instant,
    /// How many clients have been added since then.
    added: usize,
}

struct Entry {
    /// Each of the client's connections holds a clone.
    tally: Arc<Tally>,
    total: ClientUsage,
    rates: [f64; 5],
    active_at: Instant,
    /// The topics that it writes to, each with its bytes a second and the time of its last write.
    topics: BTreeMap<TopicId, (f64, Instant)>,
}

impl Table {
    pub(super) fn new(now: Instant) -> Self {
        Self { entries: HashMap::new(), series: SeriesSet::default(), collected_at: now, added: 0 }
    }

    pub(super) fn tally_of(&mut self, identity: &Identity, client_id: &str, now: Instant) -> Arc<Tally> {
        if self.added >= MAX_DEPARTED {
            self.collect(now);
        }
        let name = ClientName { principal: identity.principal.as_str().into(), client_id: clipped(client_id).into() };
        let entry = self.entries.entry((name.into(), identity.host.to_canonical())).or_insert_with(|| {
            self.added += 1;
            Entry {
                tally: Arc::default(),
                total: ClientUsage::default(),
                rates: [0.0; 5],
                active_at: now,
                topics: BTreeMap::new(),
            }
        });
        entry.tally.clone()
    }

    /// Moves what the connections have counted into the totals and the rates, and forgets clients that have left.
    pub(super) fn collect(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.collected_at).max(Duration::from_micros(1));
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        let mut departed = Vec::new();
        for (key, entry) in &mut self.entries {
            // Looked at first, so that nothing can be counted after the last collection.
            let (has_left, usage) = (entry.connections() == 0, entry.tally.collect());
            entry.total += usage;
            for (rate, amount) in entry.rates.iter_mut().zip(usage.figures()) {
                *rate = *rate * kept + amount as f64 / elapsed.as_secs_f64() * (1.0 - kept);
            }
            entry.collect_topics(now, elapsed, kept);
            entry.active_at = if usage.requests > 0 { now } else { entry.active_at };
            let traffic = entry.rate().bytes();
            self.series.add(&key.0, usage, traffic as f64, now);
            if has_left {
                departed.push((now < entry.active_at + DEPARTED_LIFETIME, traffic, entry.active_at, key.clone()));
            }
        }
        self.series.end_round(now);
        departed.sort_unstable_by_key(|&(is_recent, traffic, active_at, _)| (is_recent, traffic, active_at));
        let surplus = departed.len().saturating_sub(MAX_DEPARTED).max(departed.partition_point(|one| !one.0));
        departed[..surplus].iter().for_each(|(.., key)| _ = self.entries.remove(key));
        (self.collected_at, self.added) = (now, 0);
    }

    /// Every client, as of the last collection.
    pub(super) fn report(&self) -> Vec<ClientReport> {
        let reports = self.entries.iter().map(|((name, host), entry)| ClientReport {
            principal: name.principal.clone(),
            client_id: name.client_id.clone(),
            host: *host,
            software: entry.tally.software.lock().clone(),
            connections: entry.connections(),
            total: entry.total,
            rate: entry.rate(),
            last_error: entry.tally.last_error().map(|error| format!("{error:?}")).unwrap_or_default(),
            idle: self.collected_at.saturating_duration_since(entry.active_at),
        });
        reports.collect()
    }

    /// The busiest producers of these topics, as of the last collection.
    pub(super) fn producers_of(&self, topics: &BTreeSet<TopicId>) -> Vec<TopicProducer> {
        let producers = self.entries.iter().flat_map(|((name, host), entry)| {
            let written = entry.topics.iter().filter(|(topic, _)| topics.contains(topic));
            written.map(|(topic, (rate, written_at))| TopicProducer {
                topic: *topic,
                principal: name.principal.clone(),
                client_id: name.client_id.clone(),
                host: *host,
                byte_rate: rate.round() as u64,
                idle: self.collected_at.saturating_duration_since(*written_at),
            })
        });
        let mut producers = Vec::from_iter(producers);
        producers.sort_unstable_by_key(|producer| (Reverse(producer.byte_rate), producer.idle));
        producers.truncate(MAX_REPORTED);
        producers
    }
}

/// Keeps the busiest of the clients that match.
pub(super) fn ranked(mut reports: Vec<ClientReport>, filter: &str) -> Vec<ClientReport> {
    let filter = filter.to_lowercase();
    reports.retain(|report| filter.is_empty() || matches(report, &filter));
    reports.sort_unstable_by_key(ClientReport::rank);
    reports.truncate(MAX_REPORTED);
    reports
}

fn matches(ClientReport { principal, client_id, host, software, .. }: &ClientReport, filter: &str) -> bool {
    [principal, client_id, &host.to_string(), software].iter().any(|text| text.to_lowercase().contains(filter))
}

impl Entry {
    /// `kept` is the share of each rate that outlasts the time that has `elapsed`.
    fn collect_topics(&mut self, now: Instant, elapsed: Duration, kept: f64) {
        self.topics.retain(|_, (rate, written_at)| {
            *rate *= kept;
            now < *written_at + DEPARTED_LIFETIME
        });
        let produced = std::mem::take(&mut *self.tally.produced.lock());
        for (topic, bytes) in produced {
            if self.topics.len() < MAX_TOPICS || self.topics.contains_key(&topic) {
                let rate = self.topics.get(&topic).map_or(0.0, |(rate, _)| *rate);
                self.topics.insert(topic, (rate + bytes as f64 / elapsed.as_secs_f64() * (1.0 - kept), now));
            }
        }
    }

    fn connections(&self) -> usize {
        Arc::strong_count(&self.tally) - 1
    }

    fn rate(&self) -> ClientUsage {
        self.rates.map(|rate| rate.round() as u64).into()
    }
}

#[cfg(test)]
mod tests {
    use raftsman_security::Principal;

    use super::super::ClientMeter;
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn connect(table: &mut Table, client_id: &str, now: Instant) -> ClientMeter {
        let (identity, mut meter) =
            (Identity { principal: Principal::named("ann"), host: [10, 0, 0, 1].into() }, ClientMeter::default());
        meter.count_in(table.tally_of(&identity, client_id, now));
        meter
    }

    #[test]
    fn a_rate_settles_at_what_a_client_does_however_often_it_is_collected() {
        for step in [SECOND / 10, 2 * SECOND] {
            let mut now = Instant::now();
            let mut table = Table::new(now);
            let meters = [connect(&mut table, "app", now), connect(&mut table, "app", now)];
            for _ in 0..600 {
                meters.iter().for_each(|meter| meter.received(step.as_millis() as usize));
                now += step;
                table.collect(now);
            }
            let [report] = &ranked(table.report(), "APP")[..] else { panic!("two connections are one client") };
            assert_eq!((report.rate.bytes_in, report.connections, report.total.requests), (2000, 2, 1200));
            drop(meters);
            table.collect(now + DEPARTED_LIFETIME);
            assert!(table.report().is_empty() && table.series.named().is_empty());
        }
    }

    #[test]
    fn a_topic_has_the_producers_that_have_lately_written_to_it() {
        let (mut now, [orders, other]) = (Instant::now(), [1, 2].map(TopicId::from_u128));
        let mut table = Table::new(now);
        let [shop, audit] = ["shop", "audit"].map(|id| connect(&mut table, id, now));
        for _ in 0..60 {
            shop.produced(orders, 500);
            audit.produced(other, 7);
            now += SECOND;
            table.collect(now);
        }
        let [producer] = &table.producers_of(&[orders].into())[..] else { panic!("only the shop writes orders") };
        assert_eq!((&*producer.client_id, producer.byte_rate, producer.idle), ("shop", 500, Duration::ZERO));
        table.collect(now + DEPARTED_LIFETIME);
        assert!(table.producers_of(&[orders, other].into()).is_empty());
    }

    #[test]
    fn a_flood_of_ids_stays_bounded_is_all_counted_and_hides_no_busy_client() {
        let mut now = Instant::now();
        let mut table = Table::new(now);
        let mut flood = |table: &mut Table, ids: std::ops::Range<u32>| {
            for id in ids {
                now += SECOND / 1000;
                connect(table, &format!("{id:0>1000}").chars().rev().collect::<String>(), now).received(1);
                assert!(table.entries.len() <= 2 * MAX_DEPARTED);
            }
            table.collect(now);
            now
        };
        let now = flood(&mut table, 0..10_000);
        let counted: u64 = table.series.named().iter().map(|series| series.total.requests).sum();
        assert_eq!((table.series.named().len(), counted + table.series.others.requests), (100, 10_000));

        connect(&mut table, "busy", now).received(100 << 20);
        flood(&mut table, 10_000..20_000);
        assert_eq!(ranked(table.report(), "")[0].client_id, "busy");
        assert!(table.series.named().iter().any(|series| series.client_id == "busy"));
        assert!(table.report().iter().all(|report| report.client_id.len() <= 200));
    }
}
