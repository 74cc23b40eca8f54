//! The Raft store, under openraft's own suite and under damage.

use std::fs;
use std::ops::Bound;

use futures_util::FutureExt;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use raftsman_metadata::LevelRange;
use tempfile::TempDir;

use super::kv::{Journal, KeyValueStore, Pairs, Sled};
use super::tree::Tree;
use super::*;

fn open(directory: &Path) -> LogStore {
    LogStore::open(directory, &Stored::read(directory, LevelRange::default()).unwrap()).unwrap()
}

/// The Raft store over one kind of key-value store.
struct OnDisk(fn(&Path) -> Tree);

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let stored = Stored::read(directory.path(), LevelRange::default()).unwrap();
        let log = LogStore::over(self.0(&directory.path().join("log")), directory.path(), &stored).unwrap();
        let state_machine =
            StateMachine::open(directory.path(), log.headroom.clone(), Default::default(), Default::default()).unwrap();
        Ok((directory, log, state_machine))
    }
}

#[tokio::test]
async fn sled_passes_openrafts_suite() {
    Suite::test_all(OnDisk(|path| Tree(Arc::new(Sled::open(path).unwrap())))).await.unwrap();
}

#[tokio::test]
async fn the_journal_passes_openrafts_suite() {
    Suite::test_all(OnDisk(|path| Tree(Arc::new(Journal::open(path).unwrap())))).await.unwrap();
}

fn log_id(index: u64) -> LogId {
    LogId::new(Vote::new(1, NodeKey::from(1)).leader_id, index)
}

/// Entries 0 to 19, each synced by itself, and then a vote.
async fn filled(directory: &Path) -> (LogStore, Vote) {
    let (mut log, vote) = (open(directory), Vote::new(7, NodeKey::from(2)));
    for index in 0..20 {
        log.blocking_append([Entry::new_blank(log_id(index))]).await.unwrap();
    }
    log.save_vote(&vote).await.unwrap();
    (log, vote)
}

#[tokio::test]
async fn rule_14_no_flipped_bit_loses_an_entry_or_the_vote_unnoticed() {
    let directory = TempDir::new().unwrap();
    let (_log, vote) = filled(directory.path()).await;
    let path = directory.path().join("log/db");
    let sound = fs::read(&path).unwrap();
    let (mut random, used) = (fastrand::Rng::with_seed(1), sound.iter().rposition(|byte| *byte != 0).unwrap());
    let mut losses = 0;
    for _ in 0..150 {
        let mut damaged = sound.clone();
        damaged[random.usize(..=used)] ^= 1 << random.u8(..8);
        fs::write(&path, &damaged).unwrap();
        let stored = Stored::read(directory.path(), LevelRange::default()).unwrap();
        assert_eq!((stored.last_synced(), stored.vote()), (Some(log_id(19)), Some(vote)));
        assert!(fs::read(&path).unwrap() == damaged);
        losses += usize::from(stored.last_usable() < stored.last_synced());
    }
    assert!(losses > 50, "only {losses} flips cost an entry");
}

#[tokio::test]
async fn rule_14_a_truncation_is_not_taken_for_damage() {
    let directory = TempDir::new().unwrap();
    let (mut log, _) = filled(directory.path()).await;
    log.truncate_after(Some(log_id(4))).await.unwrap();
    let stored = Stored::read(directory.path(), LevelRange::default()).unwrap();
    assert_eq!((stored.last_usable(), stored.last_synced()), (Some(log_id(4)), Some(log_id(4))));
}

/// A store whose every use waits for a lock, as on a disk that hangs.
struct Gated(Journal, Arc<Mutex<()>>);

impl KeyValueStore for Gated {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        drop(self.1.lock());
        self.0.get(key)
    }

    fn range(&self, keys: (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> Pairs<'_> {
        drop(self.1.lock());
        self.0.range(keys)
    }

    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()> {
        drop(self.1.lock());
        self.0.write(changes)
    }

    fn sync(&self) -> io::Result<()> {
        drop(self.1.lock());
        self.0.sync()
    }
}

#[tokio::test]
async fn rule_19_a_leader_appends_reads_and_purges_while_its_disk_hangs() {
    let (directory, gate) = (TempDir::new().unwrap(), Arc::<Mutex<()>>::default());
    let stored = Stored::read(directory.path(), LevelRange::default()).unwrap();
    let tree = Tree(Arc::new(Gated(Journal::open(&directory.path().join("log")).unwrap(), gate.clone())));
    let mut log = LogStore::over(tree.clone(), directory.path(), &stored).unwrap();
    let (vote, entries) =
        (Vote::new(1, NodeKey::from(1)), |indexes: [u64; 2]| indexes.map(log_id).map(Entry::new_blank));
    log.save_vote(&vote).await.unwrap();

    let won = Vote { committed: true, ..vote };
    let while_hung = async {
        log.save_vote(&won).await?;
        log.append(entries([0, 1]), IOFlushed::noop()).await?;
        log.purge(log_id(0)).await?;
        log.try_get_log_entries(..).await
    };
    let read = {
        let _hung = gate.lock();
        while_hung.now_or_never().expect("it waits for the disk").unwrap()
    };
    assert_eq!(Vec::from_iter(read.iter().map(|entry| entry.log_id)), [log_id(1)]);
    log.blocking_append(entries([2, 3])).await.unwrap();
    assert_eq!((tree.vote().unwrap(), tree.entries(..).count()), (Some(won), 3));
}
