//! Disks that lose or change what they had stored.

use std::path::Path;
use std::sync::Arc;

use raftsman_host::simulated::DiskCopy;
use raftsman_records::{Batch, Batches};
use tracing::info;

use super::{Faults, Undo, processes};
use crate::chance::{number, percent, pick};
use crate::client::Partition;
use crate::cluster::{Cluster, DATA_DIR, Node};
use crate::replicas::{directory_of, segments};
use crate::trace::tally;

/// A batch's offset, length and leader epoch come first, and no checksum covers them.
const UNCHECKED_BYTES: usize = 16;
/// Parts of the paths of the files that a node can do without, or be sent again.
pub(super) const OWN_FILES: &[&str] =
    &["raft/snapshot", "raft/synced", "index", ".producers", "recovery-point", "removals", "journal/"];

/// A directory that has been planted.
pub(super) struct Stray {
    node: Arc<Node>,
    /// How often the node's disk had been replaced or damaged by then.
    disk_changes: u32,
    segment: Vec<u8>,
}

/// The node starts again at once, so that the fault lasts for as long as it is refilled.
pub(super) fn wipe(node: &Node) -> Undo {
    node.machine.kill();
    node.replace_disk(DiskCopy::default());
    Box::new(())
}

pub(super) fn restore(node: &Node) -> Undo {
    node.machine.kill();
    let backup = node.state.lock().backup.clone();
    node.replace_disk(backup.unwrap_or_default());
    Box::new(())
}

/// Flips a bit in a batch, of a user's topic or an internal one.
pub(super) fn rot_segment(cluster: &Cluster, node: &Arc<Node>) -> Undo {
    let hold = percent(50).then(|| processes::kill(node));
    let topics =
        cluster.plan.topics.iter().map(|topic| &*topic.name).chain(["__consumer_offsets", "__transaction_state"]);
    let partition = Partition::new(pick(&Vec::from_iter(topics)), 0);
    let files: Vec<_> = node
        .machine
        .with_disk(|disk| segments(disk, &partition).into_values().map(|path| (disk.read(&path), path)).collect());
    let mut places = Vec::new();
    for (bytes, path) in files {
        let mut start = 0;
        for size in Batches::new(&bytes.unwrap_or_default()).map_while(Result::ok).map(|batch| batch.header().size()) {
            places.push((path.clone(), start + UNCHECKED_BYTES..=start + size - 1));
            start += size;
        }
    }
    if !places.is_empty() {
        let (path, positions) = pick(&places);
        node.state.lock().has_rotted = true;
        flip(node, &path, number(positions));
    }
    Box::new(hold)
}

/// Flips a bit in a file whose path holds `part`, while the node is down.
pub(super) fn rot_file(node: &Arc<Node>, part: &str) -> Undo {
    node.machine.kill();
    let mut files = node.machine.with_disk(|disk| disk.files(Path::new(DATA_DIR)));
    files.retain(|path| path.to_string_lossy().contains(part));
    if !files.is_empty() {
        let path = pick(&files);
        let size = node.machine.with_disk(|disk| disk.read(&path)).map_or(0, |bytes| bytes.len());
        node.state.lock().may_refuse = true;
        flip(node, &path, number(0..=size.saturating_sub(1)));
    }
    Box::new(())
}

fn flip(node: &Node, path: &Path, position: usize) {
    info!("a bit flips in byte {position} of {path:?}");
    let (mut state, bit) = (node.state.lock(), number(0..=7) as u8);
    (state.has_lost_data, state.disk_changes) = (true, state.disk_changes + 1);
    node.machine.with_disk(|disk| disk.flip_bit(path, position, bit));
}

impl Faults {
    /// Copies the doomed node's disk as it runs, unless an older copy is kept.
    pub(crate) fn take_backup(&self) {
        if let Some(node) = self.cluster.plan.doomed_node.map(|id| self.cluster.node(id)) {
            node.state.lock().backup.get_or_insert_with(|| node.machine.with_disk(|disk| disk.copy()));
        }
    }

    /// Copies a partition's directory under a name and a topic id that the cluster does not know, as a restored
    /// controller would find it.
    pub(super) async fn plant_stray(&self, node: &Arc<Node>) -> Undo {
        let hold = if percent(50) { processes::stop(node).await } else { processes::kill(node) };
        let (source, number) = (Partition::new(&self.cluster.plan.topics[0].name, 0), self.strays.lock().len());
        let directory = directory_of(&Partition::new(&format!("stray{number}"), 0));
        let first_segment = node.machine.with_disk(|disk| {
            let mut first = disk.read(segments(disk, &source).values().next()?)?;
            // Recovery cuts off what is torn or rotten, in a stray as in any log.
            let sound = Batches::new(&first).map_while(|batch| batch.and_then(Batch::checked).ok());
            first.truncate(sound.map(|batch| batch.header().size()).sum());
            if first.is_empty() {
                return None;
            }
            for path in disk.files(&directory_of(&source)) {
                disk.plant(&directory.join(path.file_name()?), disk.read(&path)?);
            }
            Some(first)
        });
        self.strays.lock().extend(first_segment.map(|segment| Stray {
            node: node.clone(),
            disk_changes: node.state.lock().disk_changes,
            segment,
        }));
        Box::new(hold)
    }

    /// No node removes a directory that no decision has deleted (rule 13).
    pub(crate) fn check_strays(&self) {
        for (number, Stray { node, disk_changes, segment }) in self.strays.lock().iter().enumerate() {
            let is_kept = node.machine.with_disk(|disk| {
                let mut files = disk.files(Path::new(DATA_DIR)).into_iter();
                files.any(|path| {
                    path.to_string_lossy().contains(&format!("stray{number}-0"))
                        && disk.read(&path).is_some_and(|bytes| bytes.starts_with(segment))
                })
            });
            assert!(
                is_kept || node.state.lock().disk_changes != *disk_changes,
                "node {} has removed stray{number}-0",
                node.id
            );
            tally("strays checked");
        }
    }
}
