//! Making a partition's manifest again from its segments' indexes.
//!
//! That is needed when the manifest is lost, and after `cluster recover` from an image that had missed some uploads.

use std::cmp::Reverse;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use raftsman_bucket::{BucketError, Manifest, PartitionDir, Purpose, RemoteSegment, SegmentIndex, SegmentName};
use raftsman_ids::Offset;

use crate::error::{Error, Result};
use crate::transfer::AT_ONCE;

/// A manifest that covers `offsets` with whole segments, none of which reaches past `limit`. It fails rather than leave a
/// hole, since the missing objects may yet be put back. With `may_start_later` it begins after the last hole instead, since
/// the log start may have moved there.
pub(super) async fn rebuild(
    dir: &PartitionDir,
    offsets: Range<Offset>,
    limit: Offset,
    may_start_later: bool,
) -> Result<Manifest> {
    let mut found = Vec::from_iter(dir.segment_sizes(Purpose::Tier).await?);
    found.retain(|(name, _)| name.end > offsets.start && name.base < offsets.end && name.end <= limit);
    // An upload that was never committed is older than the one that took its place.
    found.sort_by_key(|(name, _)| (name.base.max(offsets.start), Reverse(name.id.version)));
    let mut whole =
        stream::iter(Vec::from_iter(found.into_iter().map(|found| read_if_whole(dir, found)))).buffered(AT_ONCE);
    let (mut manifest, mut reached) = (Manifest::default(), offsets.start);
    while let Some(next) = whole.try_next().await? {
        let Some((segment, index)) = next else { continue };
        if may_start_later && segment.base > reached && reached < offsets.end {
            (manifest, reached) = (Manifest::default(), segment.base);
        }
        let follows = segment.base == reached || (manifest.segments.is_empty() && segment.base < reached);
        if follows && reached < offsets.end {
            manifest.push(segment, &index);
            reached = segment.end;
        }
    }
    if reached < offsets.end {
        return Err(Error::invalid(format!(
            "the bucket has lost its manifest, and the records at offset {reached}; put the objects back, or give up those \
             records with `raftsman topic delete-records`"
        )));
    }
    Ok(manifest)
}

async fn read_if_whole(
    dir: &PartitionDir,
    (name, size): (SegmentName, u64),
) -> Result<Option<(RemoteSegment, SegmentIndex)>, BucketError> {
    match dir.index(name).await.and_then(|index| Ok((dir.entry(name, &index)?, index))) {
        Err(error) if error.is_loss() => Ok(None),
        read => read.map(|read| Some(read).filter(|(segment, _)| segment.stored_bytes() == size)),
    }
}
