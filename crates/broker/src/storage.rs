//! The data directory, from recovery to the mark of a clean stop.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use raftsman_host::{fs, thread};
use raftsman_ids::{BrokerEpoch, PartitionId, Timestamp, TopicId, TopicPartition};
use raftsman_log::{FileCache, Journal, Log, LogConfig, LogDir, LogError};
use raftsman_metadata::settings::{Configs, LOG_DIR_RESERVE_BYTES, LOG_JOURNAL_BYTES, Layers};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::offset_file::OffsetFile;
use crate::replica::{Recovered, Replica};
use crate::settings::log_config;
use crate::view::View;

/// The file that holds the broker epoch in which the node last stopped, if everything was synced then, and a checksum
/// of which partitions it had.
const CLEAN_STOP: &str = "clean-stop";
const HIGH_WATERMARKS: &str = "replication-offset-checkpoint";
const CLEANER_OFFSETS: &str = "cleaner-offset-checkpoint";
/// Descriptors that neither logs nor clients may take: for Raft, other nodes, the admin port and small files.
const RESERVED_DESCRIPTORS: usize = 1024;

/// A data directory whose logs have been recovered, and which waits to hear from the controller what they are for.
pub struct Storage {
    pub(crate) disk: Disk,
    pub(crate) found: BTreeMap<TopicPartition, Option<Recovered>>,
    clean_stop: Option<BrokerEpoch>,
}

/// The data directory of a running broker. Every method blocks.
pub(crate) struct Disk {
    pub(crate) root: PathBuf,
    pub(crate) logs: LogDir,
    pub(crate) journal: Arc<Journal>,
    pub(crate) high_watermarks: OffsetFile,
    pub(crate) cleaner_offsets: OffsetFile,
    files: Arc<FileCache>,
}

impl Storage {
    /// Opens every log, and after an unclean stop scans their tails. It blocks.
    pub fn open(directory: &Path, settings: &Configs) -> io::Result<Self> {
        let (marked, marked_partitions) = read_clean_stop(directory)?;
        let settings = Layers::new(settings);
        let [journal_bytes, reserve] = [LOG_JOURNAL_BYTES, LOG_DIR_RESERVE_BYTES].map(|one| settings.number(one));
        let journal = Journal::open(directory, journal_bytes, reserve).map_err(|error| {
            io::Error::other(format!("{error}; to start without the records in that one file, move it elsewhere"))
        })?;
        let disk = Disk {
            journal: Arc::new(journal),
            root: directory.to_owned(),
            logs: LogDir::new(directory),
            high_watermarks: OffsetFile::new(directory.join(HIGH_WATERMARKS)),
            cleaner_offsets: OffsetFile::new(directory.join(CLEANER_OFFSETS)),
            files: FileCache::new(descriptor_share()),
        };
        let checkpoint = disk.high_watermarks.load();
        if let Some(fault) = &checkpoint.garbled {
            warn!("{HIGH_WATERMARKS} is garbled ({fault}); the high watermarks that it lacks will be learned again");
        }
        let mut found = disk.recover(Arc::new(log_config(settings)), marked.is_some())?;

        // A mark vouches for what the node held when it stopped, and not for what was done to its files since.
        let mut clean_stop = marked;
        if marked.is_some() && marked_partitions != Some(checksum_of_partitions(directory)?) {
            warn!("partition directories have changed since the node stopped, so the stop does not count as clean");
            clean_stop = None;
        }
        for (partition, &committed) in &checkpoint.offsets {
            let recovered = found.get_mut(partition).and_then(Option::as_mut);
            if recovered.as_ref().is_none_or(|found| found.log.end_offset() < committed) && clean_stop.take().is_some()
            {
                warn!("{partition} has lost records since the node stopped, so the stop does not count as clean");
            }
            if let Some(Recovered { log, high_watermark, .. }) = recovered {
                *high_watermark = committed.clamp(log.start_offset(), log.end_offset());
            }
        }
        if marked.is_none() && !found.is_empty() {
            info!("recovered {} partitions after an unclean stop", found.len());
        }
        Ok(Self { disk, found, clean_stop })
    }

    /// The broker epoch in which the node last ran, if it then stopped cleanly.
    pub fn clean_stop(&self) -> Option<BrokerEpoch> {
        self.clean_stop
    }
}

/// Records that the node stopped in `epoch` with everything synced. It blocks.
pub fn mark_clean_stop(directory: &Path, epoch: BrokerEpoch) -> io::Result<()> {
    let mark = format!("{epoch}\n{}\n", checksum_of_partitions(directory)?);
    Ok(fs::replace(&directory.join(CLEAN_STOP), mark.as_bytes())?)
}

/// A checksum of the partitions' names and topic ids. A replica whose directory is no longer its own begins empty, and
/// must not lead as one that has everything.
fn checksum_of_partitions(directory: &Path) -> io::Result<u32> {
    let partitions = LogDir::new(directory).list().map_err(io::Error::other)?;
    let lines = partitions.iter().map(|(name, id)| format!("{name} {}\n", id.unwrap_or_default()));
    Ok(lines.fold(0, |checksum, line| crc32c::crc32c_append(checksum, line.as_bytes())))
}

/// How many descriptors the logs may have open, and as many again the clients, so that neither can starve the other.
pub fn descriptor_share() -> usize {
    let limit = fs::open_file_limit().map_or(Semaphore::MAX_PERMITS, |limit| limit as usize);
    (limit - RESERVED_DESCRIPTORS.min(limit / 2)) / 2
}

fn read_clean_stop(directory: &Path) -> io::Result<(Option<BrokerEpoch>, Option<u32>)> {
    let path = directory.join(CLEAN_STOP);
    let text = fs::if_present(fs::read(&path))?;
    let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
    let mut words = text.split_whitespace();
    Ok((words.next().and_then(|epoch| epoch.parse().ok()), words.next().and_then(|checksum| checksum.parse().ok())))
}

impl Disk {
    /// Removes the mark of a clean stop. It must be gone for good before anything is written that it does not cover.
    /// Until then it stays, so that a node which is stopped while it waits for a quorum loses nothing by it.
    pub(crate) fn remove_clean_stop(&self) -> io::Result<()> {
        let path = self.root.join(CLEAN_STOP);
        if fs::exists(&path)? {
            fs::remove_if_present(&path)?;
            fs::sync_dir(&self.root)?;
        }
        Ok(())
    }

    /// Opens every log. One that will not open is `None`. It is tried again, and reported, if it turns out to be
    /// assigned.
    fn recover(&self, config: Arc<LogConfig>, clean: bool) -> io::Result<BTreeMap<TopicPartition, Option<Recovered>>> {
        let listed = Mutex::new(self.logs.list().map_err(io::Error::other)?);
        let found = Mutex::new(BTreeMap::new());
        let next = || listed.lock().pop();
        thread::on_every_core(|| {
            while let Some((partition, topic)) = next() {
                let recovered = topic.and_then(|topic| self.open(&partition, topic, config.clone(), clean).ok());
                found.lock().insert(partition, recovered);
            }
        });
        Ok(found.into_inner())
    }

    /// Opens a log and gives it back what only the journal has, or creates it.
    pub(crate) fn open(
        &self,
        partition: &TopicPartition,
        topic: TopicId,
        config: Arc<LogConfig>,
        clean: bool,
    ) -> Result<Recovered, LogError> {
        let now = Timestamp::now();
        let mut log = Log::open(&self.logs.path_of(partition), topic, config, &self.files, clean, now)?;
        log.restore_from(&self.journal, PartitionId { topic, index: partition.index }, now)?;
        let stored_high_watermark = self.high_watermarks.get(partition);
        Ok(Recovered { topic, high_watermark: log.start_offset(), stored_high_watermark, log })
    }

    /// Opens the log of a failed replica again, as after a power cut.
    pub(crate) fn reopen(&self, failed: &Replica, config: Arc<LogConfig>) -> Result<Recovered, LogError> {
        failed.with_log_released(|committed| {
            let Recovered { topic, log, .. } = self.open(&failed.name, failed.id.topic, config, false)?;
            let high_watermark = committed.clamp(log.start_offset(), log.end_offset());
            Ok(Recovered { topic, log, high_watermark, stored_high_watermark: Some(committed) })
        })
    }

    /// Syncs and closes every log, and marks the stop as clean if all were sound.
    pub(crate) fn close(&self, view: &View, epoch: BrokerEpoch) -> io::Result<()> {
        view.replicas().for_each(|replica| replica.resign());
        // These are only hints, and a full disk must not keep the logs from being synced.
        if let Err(error) = self.store_high_watermarks(view).and(self.store_cleaner_offsets(view)) {
            warn!("cannot store the high watermarks, or how far logs are compacted: {error}");
        }
        let all_sound = Replica::close_all(&self.logs, view.replicas()).map_err(io::Error::other)?;
        if all_sound && view.unopened.is_empty() {
            self.journal.remove_all().map_err(io::Error::other)?;
            mark_clean_stop(&self.root, epoch)?;
        }
        Ok(())
    }

    pub(crate) fn store_high_watermarks(&self, view: &View) -> io::Result<()> {
        self.high_watermarks
            .store(view.replicas().filter_map(|replica| Some((&replica.name, replica.high_watermark()?))))
    }

    pub(crate) fn store_cleaner_offsets(&self, view: &View) -> io::Result<()> {
        let replicas = view.compacted_replicas();
        self.cleaner_offsets.store(replicas.filter_map(|replica| Some((&replica.name, replica.first_dirty()?))))
    }
}
