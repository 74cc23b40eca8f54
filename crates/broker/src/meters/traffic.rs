//! What flows through each topic and through the whole broker, in all and of late.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::{Timestamp, TopicId};
use raftsman_peer::broker::{MeasureTopics, RecentTraffic, Traffic};
use raftsman_records::Header;
use tokio::time::sleep;

use super::Counter;

/// One topic's traffic. Its replicas share it, so that the counts do not fall when one of them moves away.
#[derive(Default)]
pub(crate) struct TopicMeter {
    records_in: Counter,
    bytes_in: Counter,
    bytes_out: Counter,
    replication_bytes_out: Counter,
}

/// Every topic's meter. The lock is taken to make a replica and to read, and never to count.
#[derive(Default)]
pub(crate) struct TopicMeters(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    meters: HashMap<TopicId, Arc<TopicMeter>>,
    histories: HashMap<TopicId, History>,
    /// The traffic of the topics that have no replica here any more.
    retired: Traffic,
    recent: VecDeque<(i64, Traffic)>,
}

/// One topic's recent rates. A slot with no traffic is not kept, so an idle topic costs little.
#[derive(Default)]
struct History {
    /// The topic's counts at the end of the latest slot.
    counted: Traffic,
    rates: VecDeque<(i64, Traffic)>,
}

impl TopicMeter {
    pub(crate) fn appended(&self, batch: &Header) {
        self.records_in.add(batch.record_count().unsigned_abs().into());
        self.bytes_in.add(batch.size() as u64);
    }

    pub(crate) fn sent_to_consumer(&self, bytes: usize) {
        self.bytes_out.add(bytes as u64);
    }

    pub(crate) fn sent_to_follower(&self, bytes: usize) {
        self.replication_bytes_out.add(bytes as u64);
    }

    pub(crate) fn read(&self) -> Traffic {
        Traffic {
            records_in: self.records_in.get(),
            bytes_in: self.bytes_in.get(),
            bytes_out: self.bytes_out.get(),
            replication_bytes_out: self.replication_bytes_out.get(),
        }
    }
}

impl TopicMeters {
    pub(crate) fn of(&self, topic: TopicId) -> Arc<TopicMeter> {
        self.0.lock().meters.entry(topic).or_default().clone()
    }

    pub(crate) fn recent(&self) -> Vec<(i64, Traffic)> {
        self.0.lock().recent.iter().copied().collect()
    }

    pub(crate) fn recent_of(&self, topic: TopicId, first_slot: i64) -> Vec<(i64, Traffic)> {
        let registry = self.0.lock();
        let rates = registry.histories.get(&topic).into_iter().flat_map(|history| &history.rates);
        rates.filter(|(slot, _)| *slot >= first_slot).copied().collect()
    }

    /// Notes the rates at the end of each slot of the wall clock, so that the brokers' histories line up.
    pub(crate) async fn keep_history(&self) {
        let (mut before, mut since) = (Traffic::default(), time::now());
        loop {
            let now = Timestamp::now();
            let slot = RecentTraffic::slot_at(now);
            sleep(RecentTraffic::start_of(slot + 1).since(now).min(RecentTraffic::SLOT)).await;
            let mut registry = self.0.lock();
            let (total, seconds) = (registry.total(), time::since(since).as_secs_f64());
            if registry.recent.len() == RecentTraffic::SLOTS {
                registry.recent.pop_front();
            }
            registry.recent.push_back((slot, rates(before, total, seconds)));
            registry.note_topics(slot, seconds);
            (before, since) = (total, time::now());
        }
    }
}

impl Registry {
    fn total(&mut self) -> Traffic {
        let unused = self.meters.extract_if(|_, meter| Arc::get_mut(meter).is_some());
        self.retired = unused.fold(self.retired, |sum, (_, meter)| sum + meter.read());
        self.meters.values().fold(self.retired, |sum, meter| sum + meter.read())
    }

    fn note_topics(&mut self, slot: i64, seconds: f64) {
        self.histories.retain(|topic, _| self.meters.contains_key(topic));
        for (topic, meter) in &self.meters {
            let (history, counted) = (self.histories.entry(*topic).or_default(), meter.read());
            if counted != history.counted {
                history.rates.push_back((slot, rates(history.counted, counted, seconds)));
                history.counted = counted;
            }
            // A reader leaves out the newest slots, which not every broker has noted yet.
            let is_kept = |kept: i64| (0..=MeasureTopics::SLOTS as i64 + 1).contains(&(slot - kept));
            history.rates.retain(|(kept, _)| is_kept(*kept));
            if history.rates.is_empty() {
                history.rates.shrink_to_fit();
            }
        }
    }
}

fn rates(before: Traffic, after: Traffic, seconds: f64) -> Traffic {
    after.combine(before, |after, before| ((after - before) as f64 / seconds).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_leaves_is_forgotten_and_the_total_does_not_fall() {
        let meters = TopicMeters::default();
        let [kept, left] = [1, 2].map(|id| meters.of(TopicId::from_u128(id)));
        kept.sent_to_consumer(5);
        left.sent_to_consumer(7);
        drop(left);
        let mut registry = meters.0.lock();
        assert_eq!((registry.total().bytes_out, registry.total().bytes_out, registry.meters.len()), (12, 12, 1));
    }

    #[test]
    fn a_topic_keeps_only_its_recent_slots_that_had_traffic() {
        let (meters, topic) = (TopicMeters::default(), TopicId::from_u128(1));
        let meter = meters.of(topic);
        let end_slot = |slot, bytes| {
            meter.sent_to_consumer(bytes);
            meters.0.lock().note_topics(slot, 2.0);
            Vec::from_iter(meters.recent_of(topic, 0).iter().map(|(slot, rates)| (*slot, rates.bytes_out)))
        };
        assert_eq!(end_slot(1, 10), [(1, 5)]);
        assert_eq!(end_slot(2, 0), [(1, 5)]);
        assert_eq!(end_slot(3, 40), [(1, 5), (3, 20)]);
        assert_eq!(end_slot(MeasureTopics::SLOTS as i64 + 3, 0), [(3, 20)]);
    }
}
