//! What the replicas' disks hold, read behind the nodes' backs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use raftsman_host::simulated::Disk;
use raftsman_records::{Batch, Batches};

use crate::client::{Partition, Record, records_of};
use crate::cluster::{DATA_DIR, Node};
use crate::journal;

/// Whether a node's log has a batch, and how safely.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holding {
    Missing,
    Cached,
    Durable,
}

pub(crate) fn directory_of(partition: &Partition) -> PathBuf {
    Path::new(DATA_DIR).join(partition.to_string())
}

/// A log's segment files, by their base offsets.
pub(crate) fn segments(disk: &Disk, partition: &Partition) -> BTreeMap<i64, PathBuf> {
    let base_of = |path: &Path| path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok();
    disk.files(&directory_of(partition)).into_iter().filter_map(|path| Some((base_of(&path)?, path))).collect()
}

/// Looks for the batch that begins with `record`.
pub(crate) fn holding(node: &Node, partition: &Partition, record: &Record) -> Holding {
    let has_it = |bytes: Option<Vec<u8>>| {
        let bytes = bytes.unwrap_or_default();
        let batch =
            Batches::new(&bytes).map_while(Result::ok).find(|batch| batch.header().base_offset().0 == record.offset);
        batch.and_then(|batch| batch.checked().ok()).is_some_and(|batch| records_of(&batch).first() == Some(record))
    };
    node.machine.with_disk(|disk| match segments(disk, partition).range(..=record.offset).next_back() {
        Some((_, path)) if has_it(disk.read_durable(path)) => Holding::Durable,
        _ if journal::durable_entries(disk, &directory_of(partition)).into_iter().map(Some).any(has_it) => {
            Holding::Durable
        }
        Some((_, path)) if has_it(disk.read(path)) => Holding::Cached,
        _ => Holding::Missing,
    })
}

/// Every record of a replica from `start` on, be it a marker or aborted. An error names damage.
pub(crate) fn records_on(node: &Node, partition: &Partition, start: i64) -> Result<Vec<Record>, String> {
    let files: Vec<_> = node
        .machine
        .with_disk(|disk| segments(disk, partition).into_values().map(|path| (disk.read(&path), path)).collect());
    let mut records = Vec::new();
    for (bytes, path) in files {
        for batch in Batches::new(&bytes.unwrap_or_default()) {
            let batch =
                batch.and_then(Batch::checked).map_err(|error| format!("{path:?} on node {}: {error}", node.id))?;
            records.extend(records_of(&batch).into_iter().filter(|record| record.offset >= start));
        }
    }
    Ok(records)
}
