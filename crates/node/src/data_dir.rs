//! The data directory: its lock, and the checks that it is this node's.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use raftsman_controller::RAFT_DIRECTORY as RAFT;
use raftsman_controller::Survivor;
use raftsman_host::fs::{self, File};
use raftsman_ids::{ClusterId, DirectoryId, NodeId};
use raftsman_log::LogDir;
use raftsman_metadata::NodeKey;

use crate::meta_properties::{FORMAT_VERSION, META, Meta};
use crate::migration::{self, Migration};

const UNFINISHED: &str = "cannot finish its migration from format 1";

/// A directory that no other process uses for as long as this lives.
pub struct DataDir {
    path: PathBuf,
    meta: Meta,
    _lock: File,
}

/// `cluster recover`, ready to be carried out. Until it is, the directory stays as it was.
pub struct PreparedRecovery {
    survivor: Survivor,
    migration: Option<Migration>,
}

impl DataDir {
    /// Opens the directory of `node`, or durably makes a blank one its own. One that is refused is left as it was.
    pub(crate) fn open(path: &Path, node: NodeId) -> anyhow::Result<Self> {
        let open = || {
            let lock = lock(path, "each node needs its own --data-dir")?;
            let meta = if fs::exists(&path.join(META))? { recognise(path, node)? } else { claim(path, node)? };
            anyhow::Ok(Self { path: path.to_owned(), meta, _lock: lock })
        };
        open().with_context(|| format!("cannot use the data directory {}", path.display()))
    }

    /// Opens a stopped node's directory, whichever node that is.
    pub fn open_existing(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            ensure!(fs::exists(&path.join(META))?, "it has no {META}, so it is no node's data directory");
            let lock = lock(path, "stop the node first")?;
            let meta = Meta::read(path).context(META)?;
            migration::resume(path, meta).context(UNFINISHED)?;
            Ok(Self { path: path.to_owned(), meta, _lock: lock })
        };
        open().with_context(|| format!("cannot use the data directory {}", path.display()))
    }

    pub fn key(&self) -> NodeKey {
        NodeKey { node: self.meta.node, directory: self.meta.directory }
    }

    /// The cluster that the directory belonged to when it was opened.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.meta.cluster
    }

    /// Durably ties the directory to a cluster.
    pub(crate) fn enter(&self, cluster: ClusterId) -> io::Result<()> {
        Meta { format: FORMAT_VERSION, cluster: Some(cluster), ..self.meta }.write(&self.path)
    }

    /// Whether the directory was of an older format when it was opened.
    pub(crate) fn needs_migration(&self) -> bool {
        self.meta.format < FORMAT_VERSION
    }

    /// Brings the directory to the current format. This blocks.
    pub(crate) fn migrate(&self) -> anyhow::Result<()> {
        let path = self.path.display();
        let staged = Migration::stage(&self.path, self.meta).and_then(Migration::refuse_damage);
        let staged = staged.with_context(|| format!("cannot migrate {path} from format 1, and nothing was changed"))?;
        staged
            .commit()
            .with_context(|| format!("cannot finish migrating {path} from format 1; the next start tries again"))
    }

    /// Reads what a stopped node knows of its cluster.
    pub fn prepare_recovery(&self) -> anyhow::Result<PreparedRecovery> {
        let read = || {
            let migration = self.needs_migration().then(|| Migration::stage(&self.path, self.meta)).transpose()?;
            let raft = migration.as_ref().map_or(self.path.join(RAFT), Migration::raft_directory);
            anyhow::Ok(PreparedRecovery { survivor: Survivor::read(&raft, self.key())?, migration })
        };
        read().with_context(|| format!("cannot read the Raft state in {}", self.path.display()))
    }
}

impl PreparedRecovery {
    pub fn survivor(&self) -> &Survivor {
        &self.survivor
    }

    /// Makes the node the only voter. A directory of an older format is migrated in the same step.
    pub fn carry_out(self) -> anyhow::Result<()> {
        self.survivor.become_sole_voter()?;
        self.migration.map_or(Ok(()), Migration::commit)
    }
}

/// Locks the directory itself, so that no file is left in one that is then refused.
fn lock(path: &Path, advice: &str) -> anyhow::Result<File> {
    ensure!(!fs::metadata(path).is_ok_and(|found| found.is_file), "it is a file");
    fs::create_dir_durably(&std::path::absolute(path)?).map_err(io::Error::from)?;
    let directory = File::open(path)?;
    ensure!(directory.try_lock().context("cannot lock it")?, "another process has locked it; {advice}");
    Ok(directory)
}

fn recognise(path: &Path, node: NodeId) -> anyhow::Result<Meta> {
    let meta = Meta::read(path).context(META)?;
    ensure!(
        meta.node == node,
        "it belongs to node {owner}, and this is node {node}; use --node-id {owner} or another --data-dir",
        owner = meta.node
    );
    migration::resume(path, meta).context(UNFINISHED)?;
    // Under the same directory id, a node that has forgotten its votes could vote twice in a term.
    ensure!(
        fs::is_dir(&path.join(RAFT)),
        "it has {META} but no {RAFT}/; restore that, or empty the directory so that the node joins as a new disk"
    );
    Ok(meta)
}

fn claim(path: &Path, node: NodeId) -> anyhow::Result<Meta> {
    let raft = path.join(RAFT);
    let partition = LogDir::new(path).list()?.first().map(|(partition, _)| partition.to_string());
    let raft_state = fs::read_dir(&raft).is_ok_and(|mut entries| entries.next().is_some()).then(|| RAFT.to_owned());
    // This is more likely a lost file than a new node, and a new identity would cost the node its vote and its replicas.
    if let Some(data) = partition.or(raft_state) {
        bail!("it holds {data}/ but no {META} to say whose that is; restore the file, or use an empty directory");
    }
    // It holds users' credentials.
    fs::create_private_dir(&raft)?;
    for created in fs::canonicalize(&raft)?.ancestors().take(3) {
        // The parent may be one that this user can pass through and not read.
        if let Ok(created) = File::open(created) {
            created.sync_all()?;
        }
    }
    let meta = Meta { format: FORMAT_VERSION, node, directory: DirectoryId::random(), cluster: None };
    meta.write(path).with_context(|| format!("cannot write {META}"))?;
    Ok(meta)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::tempdir;

    use super::*;

    const NODE_1: &str = "format.version=2\nnode.id=1\ndirectory.id=AAAAAAAAAAAAAAAAAAAAAQ\n";

    fn refusal(path: &Path) -> String {
        format!("{:#}", DataDir::open(path, NodeId(1)).err().expect("it is refused"))
    }

    #[test]
    fn a_directory_keeps_its_identity_and_serves_one_process_at_a_time() {
        let root = tempdir().unwrap();
        let (path, cluster) = (root.path().join("new/data"), ClusterId::random());
        let first = DataDir::open(&path, NodeId(1)).unwrap();
        assert_eq!(first.cluster_id(), None);
        first.enter(cluster).unwrap();
        assert!(refusal(&path).contains("locked"));

        let id = first.key();
        drop(first);
        let second = DataDir::open(&path, NodeId(1)).unwrap();
        assert_eq!((second.key(), second.cluster_id()), (id, Some(cluster)));
    }

    #[test]
    fn a_first_start_that_crashed_is_taken_up_again() {
        let root = tempdir().unwrap();
        for left_over in [RAFT, "lost+found"] {
            fs::create_dir(root.path().join(left_over)).unwrap();
        }
        assert_eq!(DataDir::open(root.path(), NodeId(1)).unwrap().cluster_id(), None);
    }

    #[test]
    fn a_refused_directory_is_left_as_it_was() {
        let cases = [
            (Some(NODE_1.replace("node.id=1", "node.id=2")), RAFT, "belongs to node 2"),
            (Some(NODE_1.replace("version=2", "version=3")), RAFT, "version 3"),
            (Some(NODE_1.replace("AQ", "")), RAFT, "invalid directory.id"),
            (Some(String::new()), RAFT, "format.version is missing"),
            (Some("version=1\nnode.id=1\n".to_owned()), "__cluster_metadata-0", "Apache Kafka"),
            (Some(NODE_1.to_owned()), "orders-0", "no raft/"),
            (None, "orders-0", "holds orders-0/"),
            (None, "raft/log", "holds raft/"),
        ];
        for (meta, subdirectory, cause) in cases {
            let root = tempdir().unwrap();
            fs::create_dir_all(root.path().join(subdirectory)).unwrap();
            meta.iter().for_each(|meta| fs::write(root.path().join(META), meta).unwrap());

            let refusal = refusal(root.path());
            assert!(refusal.contains(cause), "{cause}: {refusal}");
            assert_eq!(fs::read_to_string(root.path().join(META)).ok(), meta);
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1 + meta.iter().count());
        }
    }
}
