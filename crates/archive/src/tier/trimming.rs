//! Taking uploaded segments off the disks, once their copies are known to be whole.

use futures_util::{StreamExt, stream};
use raftsman_bucket::RemoteSegment;
use tracing::{debug, warn};

use super::partition::{PartitionTier, one_step};
use super::retention::local_expired_end;
use crate::error::{Error, Result};
use crate::transfer::{AT_ONCE, Piece, read_back};

impl PartitionTier<'_> {
    /// Applies `local.retention.*`, and returns whether more is due. Each segment is read back first, since this is the last
    /// moment at which a copy that the bucket has lost can be made again.
    pub(super) async fn trim_disks(&self) -> Result<bool> {
        let log = self.replica.leader_log(None)?;
        let Some(expired_end) = local_expired_end(&log, self.cx.expiry_time()) else { return Ok(false) };
        let is_active_expired = log.segments.last().is_some_and(|last| !last.is_closed && last.end <= expired_end);
        // A mirror compares its last batch with the source's, and should not need the bucket for that.
        if is_active_expired && !log.epoch.is_mirrored() {
            self.replica.close_segment();
        }
        let Some(remote) = log.remote.as_deref().filter(|remote| remote.manifest.is_some()) else { return Ok(false) };
        let due = log.segments.iter().filter(|segment| segment.is_closed && segment.end <= expired_end.min(remote.end));
        let Some(end) = one_step(due.clone(), |segment| segment.bytes).last().map(|last| last.end) else {
            return Ok(false);
        };
        self.cx.check_shared(self.replica.id).await?;
        // A new copy is read back in its turn, in the next round.
        if self.mend(|segment| segment.end > log.local_start && segment.base < end).await? {
            return Ok(false);
        }
        // The reads take long, and tiering may have been turned off meanwhile.
        let now = self.replica.leader_log(Some(log.epoch))?;
        if now.settings.local_retention.is_none() || now.remote.is_none_or(|remote| remote.end < end) {
            return Ok(false);
        }
        self.replica.advance_local_start(end).await?;
        debug!("{}: the records below offset {end} are now only in the bucket", self.replica.name);
        Ok(due.map(|segment| segment.end).next_back() > Some(end))
    }

    /// Reads back the chosen segments, uploads again each that the bucket has lost, and returns whether there was any. It
    /// fails if such a one has left the disk.
    pub(super) async fn mend(&self, is_chosen: impl Fn(&RemoteSegment) -> bool) -> Result<bool> {
        let upload = self.cx.begin_upload();
        let log = self.replica.leader_log(None)?;
        let Some(remote) = &log.remote else { return Ok(false) };
        let mut manifest = self.cx.storage()?.reader.manifest(&self.dir, remote).await?.trimmed(log.start);
        let chosen = manifest.segments.iter().enumerate().filter(|(_, segment)| is_chosen(segment));
        let reads = chosen.map(async |(place, segment)| (place, read_back(self.cx, &self.dir, segment).await));
        let mut reads = stream::iter(Vec::from_iter(reads)).buffer_unordered(AT_ONCE);
        let mut losses = Vec::new();
        while let Some((place, read)) = reads.next().await {
            match read {
                Err(loss) if loss.is_loss() => losses.push((place, loss)),
                read => _ = read?,
            }
        }
        drop(reads);

        let uploader = self.uploader(&log, upload.version);
        for (place, loss) in &losses {
            let lost = &mut manifest.segments[*place];
            let offsets = lost.base.max(log.start)..lost.end;
            if offsets.start < log.local_start {
                let advice = format!(
                    "put it back, or give up the records before offset {} with `raftsman topic delete-records`",
                    lost.end
                );
                return Err(Error::invalid(format!("{loss}; {advice}")));
            }
            warn!("{}: a segment is uploaded again, because {loss}", self.replica.name);
            (*lost, _) = uploader.upload(Piece { offsets, bytes: lost.bytes, latest: lost.latest }).await?;
        }
        if !losses.is_empty() {
            self.commit(&uploader, &log, &manifest, log.start).await?;
        }
        Ok(!losses.is_empty())
    }
}
