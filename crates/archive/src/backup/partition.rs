//! Backing up one partition: what the tier and the last backup have is named again, and only the rest is uploaded.

use std::ops::Range;
use std::sync::Arc;

use raftsman_broker::{BackupPin, Replica};
use raftsman_bucket::{ClusterDir, Manifest, PartitionDir, Purpose, RemoteSegment};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::BackedUpPartition;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::tier::PartitionTier;
use crate::transfer::{Uploader, pieces};

/// How often an upload is planned again, after retention or the end of a compaction pass has changed the log under it.
const MAX_PLANS: usize = 8;
/// A compacted partition is uploaded afresh once its earlier copies are over twice its size, and this much more.
const COMPACTED_SLACK: u64 = 1 << 20;

/// Where a partition ended at the cut.
pub(super) struct PartitionCut {
    pub(super) replica: Arc<Replica>,
    pub(super) epoch: LeaderEpoch,
    pub(super) end: Offset,
    pub(super) pin: BackupPin,
}

/// Returns the partition's entry in the backup, and how many bytes were uploaded for it.
pub(super) async fn upload(
    cx: &Context,
    cluster: &ClusterDir,
    turn: u64,
    cut: &PartitionCut,
    earlier: Option<&BackedUpPartition>,
    reads_tier_back: bool,
) -> Result<(BackedUpPartition, u64)> {
    let (replica, dir) = (&cut.replica, &cluster.partition(cut.replica.id));
    let log = replica.leader_log(Some(cut.epoch))?;
    if log.settings.is_tiered || log.remote.is_some() {
        PartitionTier::new(cx, cluster, replica).prepare_backup(cut.end, reads_tier_back).await?;
    }
    let (earlier_manifest, mut copies) = earlier_copies(dir, cut, earlier).await?;
    let size: u64 = log.segments.iter().map(|segment| segment.bytes).sum();
    if log.settings.log.compact && earlier_manifest.bytes() > 2 * size + COMPACTED_SLACK {
        copies.clear();
    }

    let uploader = Uploader { cx, dir, replica, epoch: cut.epoch, purpose: Purpose::Backup, version: turn };
    let mut uploaded_bytes = 0;
    for _ in 0..MAX_PLANS {
        let (removals, log) = (replica.removals().await?, replica.leader_log(Some(cut.epoch))?);
        let tier = cx.storage()?.reader.manifest(dir, &log.remote.as_deref().cloned().unwrap_or_default()).await?;
        let start = log.start.min(cut.end);
        let end_of = |segments: &[RemoteSegment]| segments.last().map_or(start, |last| last.end);
        let mut segments = chain(start..cut.end, &tier, &copies);
        // The copies may hold a value whose tombstone came after them, and is gone (rule 15).
        if removals.is_some_and(|removals| removals.end > end_of(&segments)) {
            segments = chain(start..cut.end, &tier, &[]);
        }
        let rest = pieces(&log.segments, end_of(&segments)..cut.end).collect();
        let outcome = uploader.upload_all(rest, |segment, _| {
            uploaded_bytes += segment.bytes;
            segments.push(segment);
        });
        let is_whole = match outcome.await {
            Err(error) if !error.is_overtaken() => return Err(error),
            outcome => outcome.is_ok() && end_of(&segments) >= cut.end,
        };
        if replica.removals().await?.map(|now| now.id) != removals.map(|before| before.id) {
            continue;
        }
        if !is_whole {
            copies = segments;
            continue;
        }

        let manifest = Manifest { segments, epochs: Vec::new() };
        let mut id = earlier.and_then(|earlier| earlier.manifest).filter(|_| manifest == earlier_manifest);
        if manifest.segments.is_empty() {
            id = None;
        } else if id.is_none() {
            dir.put_manifest(Purpose::Backup, *id.insert(uploader.new_id()), &manifest).await?;
        }
        let (partition, bytes) = (replica.id, manifest.bytes());
        return Ok((BackedUpPartition { partition, start, end: cut.end, manifest: id, bytes }, uploaded_bytes));
    }
    Err(Error::Overtaken("its records left the disk faster than they were uploaded".into()))
}

/// The earlier backup's manifest, and those of its own segments that are still in the bucket and still match the log.
async fn earlier_copies(
    dir: &PartitionDir,
    cut: &PartitionCut,
    earlier: Option<&BackedUpPartition>,
) -> Result<(Manifest, Vec<RemoteSegment>)> {
    let Some(id) = earlier.and_then(|earlier| earlier.manifest) else { return Ok(Default::default()) };
    let manifest = match dir.manifest(Purpose::Backup, id).await {
        Err(error) if error.is_loss() => return Ok(Default::default()),
        manifest => manifest?,
    };
    let sizes = dir.segment_sizes(Purpose::Backup).await?;
    let copies = manifest.segments.iter().copied().filter(|copy| {
        // Two logs that agree on the epoch of an offset agree on all before it. An unclean election can part them.
        let matches = copy.end <= cut.end && cut.replica.epoch_at(copy.end - 1) == Some(copy.last_epoch);
        matches && sizes.get(&copy.name()) == Some(&copy.stored_bytes())
    });
    let copies = copies.collect();
    Ok((manifest, copies))
}

/// The segments that cover `offsets` from their start without a hole, as far as they reach. The tier's come first.
fn chain(offsets: Range<Offset>, tier: &Manifest, copies: &[RemoteSegment]) -> Vec<RemoteSegment> {
    let (mut chained, mut reached) = (Vec::new(), offsets.start);
    for segment in tier.segments_from(reached).iter().chain(copies) {
        if reached < offsets.end && (segment.base..segment.end).contains(&reached) {
            chained.push(*segment);
            reached = segment.end;
        }
    }
    chained
}

#[cfg(test)]
mod tests {
    use raftsman_ids::Timestamp;
    use raftsman_metadata::ObjectId;

    use super::*;

    #[test]
    fn a_chain_takes_the_tier_and_then_the_copies_up_to_the_first_hole() {
        let segments = |purpose, ranges: &[(i64, i64)]| {
            Vec::from_iter(ranges.iter().map(|&(base, end)| RemoteSegment {
                id: ObjectId { version: 1, nonce: 1 },
                purpose,
                base: Offset(base),
                end: Offset(end),
                bytes: 1,
                max_timestamp: Timestamp(0),
                latest: Timestamp(0),
                last_epoch: LeaderEpoch(0),
                index_bytes: 1,
            }))
        };
        let tier = Manifest { segments: segments(Purpose::Tier, &[(0, 10), (10, 20)]), epochs: Vec::new() };
        let copies = segments(Purpose::Backup, &[(10, 15), (15, 25), (25, 30), (35, 40)]);
        let bases =
            |start, end| Vec::from_iter(chain(Offset(start)..Offset(end), &tier, &copies).iter().map(|it| it.base.0));
        assert_eq!(bases(3, 50), [0, 10, 15, 25]);
        assert_eq!(bases(12, 18), [10]);
        assert_eq!(bases(36, 50), [35]);
        assert_eq!(bases(31, 50), [0; 0]);
        assert_eq!(bases(5, 5), [0; 0]);
    }
}
