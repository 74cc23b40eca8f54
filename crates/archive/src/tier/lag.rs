//! How far the uploads are behind.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_broker::Replica;
use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId};

/// For each partition, when its closed segments were first seen to reach each offset that is not uploaded yet. A segment's
/// own times would not do, since one may be closed, or its topic made tiered, long after its last append.
#[derive(Default)]
pub(crate) struct UploadLag(Mutex<BTreeMap<PartitionId, VecDeque<(Offset, Instant)>>>);

impl UploadLag {
    /// The size of the closed segments that wait, and how long the oldest has.
    pub(crate) fn measure(&self, replicas: &[Arc<Replica>]) -> (u64, Duration) {
        let (mut sightings, mut bytes) = (self.0.lock(), 0);
        let mut earlier = std::mem::take(&mut *sightings);
        for replica in replicas {
            let log = replica.leader_log(None).ok().filter(|log| log.settings.local_retention.is_some());
            let Some(log) = log else { continue };
            let uploaded = log.remote.as_ref().map_or(log.start, |remote| remote.end);
            let waiting = log.segments.iter().filter(|segment| segment.is_closed && segment.end > uploaded);
            let Some(last) = waiting.clone().next_back() else { continue };
            bytes += waiting.map(|segment| segment.bytes).sum::<u64>();
            let mut seen = earlier.remove(&replica.id).unwrap_or_default();
            seen.retain(|(end, _)| *end > uploaded);
            if seen.back().is_none_or(|(end, _)| *end < last.end) {
                seen.push_back((last.end, time::now()));
            }
            sightings.insert(replica.id, seen);
        }
        let oldest = sightings.values().filter_map(|seen| Some(seen.front()?.1)).min();
        (bytes, oldest.map(time::since).unwrap_or_default())
    }
}
