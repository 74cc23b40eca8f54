//! Checking that every object which a backup names is there and whole.

use futures_util::{StreamExt, stream};
use raftsman_bucket::{BucketError, ClusterDir, Purpose};
use raftsman_metadata::BackedUpPartition;
use raftsman_peer::archive::BackupCheck;

use super::catalog::{Backup, unreadable};
use crate::context::Context;
use crate::error::Result;
use crate::transfer::{AT_ONCE, read_back};

const MAX_FAULTS: usize = 100;

/// What was read of one partition.
#[derive(Default)]
struct PartitionCheck {
    objects: u64,
    bytes: u64,
    faults: Vec<BucketError>,
}

/// Reads the whole backup. It fails if the bucket does not answer, which says nothing of the objects.
pub(crate) async fn verify(cx: &Context, dir: &ClusterDir, id: &str) -> Result<BackupCheck> {
    let backup = match Backup::read(dir, id).await {
        Err(fault) if fault.is_loss() => {
            return Ok(BackupCheck {
                backup: unreadable(id, &fault),
                objects: 0,
                bytes: 0,
                faults: vec![fault.to_string()],
            });
        }
        backup => backup?,
    };
    let mut check = BackupCheck { backup: backup.summary(id), objects: 1, bytes: 0, faults: Vec::new() };
    let checks = backup.partitions.iter().map(async |one| (one.partition, verify_partition(cx, dir, one).await));
    let mut checks = stream::iter(Vec::from_iter(checks)).buffer_unordered(AT_ONCE);
    while let Some((partition, checked)) = checks.next().await {
        let PartitionCheck { objects, bytes, faults } = checked?;
        (check.objects, check.bytes) = (check.objects + objects, check.bytes + bytes);
        let topic = backup.image.topic(partition.topic).map_or("", |topic| &topic.name);
        check.faults.extend(faults.iter().map(|fault| format!("{topic}-{}: {fault}", partition.index)));
        check.faults.truncate(MAX_FAULTS);
    }
    Ok(check)
}

async fn verify_partition(cx: &Context, dir: &ClusterDir, partition: &BackedUpPartition) -> Result<PartitionCheck> {
    let (Some(id), dir) = (partition.manifest, &dir.partition(partition.partition)) else {
        return Ok(PartitionCheck::default());
    };
    let manifest = match dir.manifest(Purpose::Backup, id).await {
        Err(fault) if fault.is_loss() => {
            return Ok(PartitionCheck { faults: vec![fault], ..PartitionCheck::default() });
        }
        manifest => manifest?,
    };
    let reads = manifest.segments.iter().map(async |segment| (segment.bytes, read_back(cx, dir, segment).await));
    let (mut reads, mut checked) =
        (stream::iter(Vec::from_iter(reads)).buffer_unordered(AT_ONCE), PartitionCheck::default());
    checked.objects = 1;
    while let Some((bytes, read)) = reads.next().await {
        match read {
            Err(fault) if fault.is_loss() => checked.faults.push(fault),
            objects => (checked.objects, checked.bytes) = (checked.objects + objects?, checked.bytes + bytes),
        }
    }
    Ok(checked)
}
