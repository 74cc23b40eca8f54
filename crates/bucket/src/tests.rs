//! Reading segments back from a store in memory, on a paused clock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectStore, ObjectStoreExt};
use raftsman_ids::{ClaimId, LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp, TopicId};
use raftsman_metadata::{ObjectId, RemoteLog};
use raftsman_records::{BatchBuilder, Batches, Codec, Header};
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::*;

const LATENCY: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 10_000;
/// Each batch has one record, each block five batches, and each segment two blocks.
const BLOCK: i64 = 5;
const SEGMENT: i64 = 10;

struct Tier {
    store: Arc<dyn ObjectStore>,
    stores: Stores,
    dir: PartitionDir,
    remote: RemoteLog,
}

impl Tier {
    async fn with_segments(count: i64) -> Self {
        let slow = ThrottleConfig { wait_get_per_call: LATENCY, ..ThrottleConfig::default() };
        let store: Arc<dyn ObjectStore> = Arc::new(ThrottledStore::new(InMemory::new(), slow));
        let stores = Stores::only(store.clone(), Handle::current());
        let cluster = Bucket::new(&stores, "s3://bucket/prefix".parse().unwrap()).cluster(ClaimId::from_u128(1));
        let dir = cluster.partition(PartitionId { topic: TopicId::from_u128(1), index: 0 });
        let (mut manifest, id) = (Manifest::default(), |nonce| ObjectId { version: 1, nonce });
        for base in (0..count * SEGMENT).step_by(SEGMENT as usize).map(Offset) {
            let name = SegmentName { purpose: Purpose::Tier, base, end: base + SEGMENT, id: id(base.0 as u64) };
            let aborted = AbortedRange { producer: ProducerId(7), first_offset: base + 2, marker: base + 3 };
            let mut index = SegmentIndex { aborted: vec![aborted], ..SegmentIndex::default() };
            for first in [base, base + BLOCK] {
                let batches = Vec::from_iter((0..BLOCK).flat_map(|place| batch(first + place)));
                dir.put_block(name, index.add_block(first, &batches), batches.into()).await.unwrap();
            }
            manifest.push(dir.put_index(name, &index).await.unwrap(), &index);
        }
        dir.put_manifest(Purpose::Tier, id(u64::MAX), &manifest).await.unwrap();
        Self { store, stores, dir, remote: manifest.summary(id(u64::MAX), Offset(0)) }
    }

    async fn read(&self, reader: &RemoteReader, from: i64, max_bytes: usize) -> Result<RemoteRead, BucketError> {
        let read = reader.read(&self.dir, &self.remote, Offset(from)..self.remote.end, max_bytes, true).await;
        read.map(Option::unwrap)
    }

    async fn consume(&self, reader: &RemoteReader, mut from: i64, until: i64) {
        while from < until {
            let read = offsets(&self.read(reader, from, 3 * BATCH_BYTES).await.unwrap());
            assert_eq!(read, Vec::from_iter(from..from + read.len() as i64));
            from += read.len() as i64;
        }
    }

    async fn path_of(&self, name: &str) -> object_store::path::Path {
        let all: Vec<_> = self.store.list(None).try_collect().await.unwrap();
        all.into_iter().map(|object| object.location).find(|path| path.as_ref().ends_with(name)).unwrap()
    }
}

fn batch(offset: Offset) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(offset.0), None, Some(&[0; BATCH_BYTES - 100]));
    let mut bytes = builder.finish().to_vec();
    let header = Header::parse(&bytes).unwrap().placed(offset, LeaderEpoch(offset.0 as i32 / 8 * 2));
    bytes[..Header::SIZE].copy_from_slice(header.as_bytes());
    bytes
}

fn offsets(read: &RemoteRead) -> Vec<i64> {
    Batches::new(&read.batches).map(|batch| batch.unwrap().header().base_offset().0).collect()
}

#[tokio::test(start_paused = true)]
async fn a_read_takes_whole_batches_of_one_block_with_their_aborted_transactions() {
    let (tier, reader) = (Tier::with_segments(2).await, RemoteReader::new(1 << 20));
    for (from, max_bytes, expected, aborts) in
        [(0, 1, &[0][..], 0), (1, 25_000, &[1, 2], 1), (3, 1 << 20, &[3, 4], 1), (14, 1 << 20, &[14], 0)]
    {
        let read = tier.read(&reader, from, max_bytes).await.unwrap();
        assert_eq!((&offsets(&read)[..], read.aborted.len()), (expected, aborts), "from {from}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_outlives_its_read_and_later_blocks_come_without_a_wait_for_each() {
    let (tier, reader) = (Tier::with_segments(50).await, RemoteReader::new(64 << 20));
    let began = Instant::now();
    assert!(tier.read(&reader, 0, 1).now_or_never().is_none());
    reader.prepare(&tier.dir, &tier.remote, Offset(0)..tier.remote.end).await.unwrap();
    assert!(tier.read(&reader, 0, 1).now_or_never().is_some());
    tier.consume(&reader, 0, 50 * SEGMENT).await;
    assert!(began.elapsed() < 10 * LATENCY, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn more_readers_than_the_cache_has_room_for_take_turns_and_download_little_twice() {
    let tier = Tier::with_segments(40).await;
    let reader = RemoteReader::new(8 * BLOCK as usize * BATCH_BYTES);
    join_all((0..20).map(|nth| tier.consume(&reader, 2 * nth * SEGMENT, 2 * (nth + 1) * SEGMENT))).await;
    let downloaded = tier.stores.meters.downloaded_bytes.load(Relaxed);
    assert!(downloaded < 2 * tier.remote.bytes, "{downloaded} of {}", tier.remote.bytes);
}

#[tokio::test(start_paused = true)]
async fn unsent_responses_hold_back_further_reads_until_they_are_dropped() {
    let (tier, reader) = (Tier::with_segments(1).await, RemoteReader::new(40 * BATCH_BYTES));
    let mut unsent = Vec::new();
    for _ in 0..2 {
        unsent.push(tier.read(&reader, 0, 1 << 20).await.unwrap());
    }
    assert!(tier.read(&reader, 0, 1 << 20).now_or_never().is_none());
    unsent.clear();
    assert!(tier.read(&reader, 0, 1 << 20).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_missing_cut_short_or_changed_is_named_and_never_skipped() {
    for name in ["00000000000000000000.log", "index", ".manifest"] {
        let tier = Tier::with_segments(2).await;
        let path = tier.path_of(name).await;
        let sound = tier.store.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
        // In a block the first bytes are an offset, which no batch's own checksum covers.
        let changed = [&[sound[0] ^ 1], &sound[1..]].concat();
        for spoilt in [Some(changed), Some(sound[..sound.len() / 2].to_vec()), Some(Vec::new()), None] {
            match spoilt {
                Some(bytes) => tier.store.put(&path, bytes.into()).await.map(drop).unwrap(),
                None => tier.store.delete(&path).await.unwrap(),
            }
            let error = tier.read(&RemoteReader::new(1 << 20), 0, 1).await.err().unwrap();
            assert!(error.is_loss() && error.to_string().contains(path.as_ref()), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_manifest_keeps_the_epochs_and_the_segments_from_its_start_on() {
    let tier = Tier::with_segments(3).await;
    let id = tier.remote.manifest.unwrap();
    let manifest = tier.dir.manifest(Purpose::Tier, id).await.unwrap().trimmed(Offset(17));
    let ends = [3, 5, 6].map(|epoch| manifest.end_of_epoch(LeaderEpoch(epoch)));
    assert_eq!(format!("{ends:?}"), "[None, Some((4, Some(24))), Some((6, None))]");
    let RemoteLog { start, end, segments, first_epoch, last_epoch, .. } = manifest.summary(id, Offset(17));
    assert_eq!(format!("{start} {end} {segments} {first_epoch:?} {last_epoch:?}"), "17 30 2 Some(4) Some(6)");
    assert_eq!(manifest.trimmed(Offset(30)).summary(id, Offset(30)).manifest, None);

    let listed = tier.dir.list(Purpose::Tier).await.unwrap();
    assert_eq!(
        (listed.manifests, &listed.segments[1..]),
        (vec![id], &[0, 1].map(|at| manifest.segments[at].name())[..])
    );
}
