//! A partition's directory: the names of its files, and the lock that keeps stale jobs from changing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use raftsman_host::sync::{Lock, LockGuard};
use raftsman_host::{fs, random};
use raftsman_ids::{Offset, TopicId};

use crate::error::{During, LogError, Result};
use crate::file_cache::{CachedFile, FileCache};
use crate::format::Format;
use crate::small_file;

/// One partition's directory, shared by its log and the log's jobs.
pub(crate) struct Directory {
    path: PathBuf,
    files: Arc<FileCache>,
    gate: Lock<Gate>,
}

/// The lock that a job holds while it changes the directory, so that the change cannot land after a truncation or
/// deletion.
pub(crate) struct Gate {
    /// The log's generation, which rises with each truncation, restart, close or deletion. A job from an earlier
    /// generation is void.
    pub(crate) generation: u64,
    /// The offset that `log-start-offset` holds.
    pub(crate) start: Offset,
    /// This rises whenever the names of deleted segments may come into use again.
    pub(crate) deletion_epoch: u64,
}

/// Names one history of a log. A log takes a new key before it is truncated, which voids its entries in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JournalKey(pub(crate) u64);

impl JournalKey {
    pub(crate) fn random() -> Self {
        Self(random::u64())
    }

    /// The key's line in `partition.metadata`, with a checksum.
    fn line(self) -> String {
        format!("journal_key: {} {}", self.0, crc32c::crc32c(&self.0.to_be_bytes()))
    }

    fn parse(line: &str) -> Option<Self> {
        line.split(' ').nth(1)?.parse().ok().map(Self).filter(|key| key.line() == line)
    }
}

impl Gate {
    /// Keeps every job from touching the files of the segments that have been deleted so far.
    pub(crate) fn void_deletions(&mut self) {
        self.deletion_epoch += 1;
    }
}

pub(crate) const TOPIC_ID: &str = "partition.metadata";
pub(crate) const RECOVERY_POINT: &str = "recovery-point";
pub(crate) const REACHED_EPOCH: &str = "reached-epoch";
pub(crate) const REMOVALS: &str = "removals";
pub(crate) const START_OFFSET: &str = "log-start-offset";

// The extensions of files that are named for an offset.
pub(crate) const LOG: &str = "log";
pub(crate) const OFFSET_INDEX: &str = "index";
pub(crate) const TIME_INDEX: &str = "timeindex";
pub(crate) const PRODUCERS: &str = "producers";
/// The extensions of a segment's files. The log comes first: once it is gone or replaced, its indexes are known to be
/// stale.
pub(crate) const SEGMENT_FILES: [&str; 3] = [LOG, OFFSET_INDEX, TIME_INDEX];

// Extensions that are added to those.
pub(crate) const DELETED: &str = "deleted";
pub(crate) const CLEANED: &str = "cleaned";
pub(crate) const ORPHANED: &str = "orphaned";

const OFFSET_DIGITS: usize = 20;

impl Directory {
    pub(crate) fn new(path: &Path, files: &Arc<FileCache>) -> Arc<Self> {
        let gate = Lock::new(Gate { generation: 0, start: Offset(0), deletion_epoch: 0 });
        Arc::new(Self { path: path.into(), files: files.clone(), gate })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn named(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn numbered(&self, offset: Offset, extension: &str) -> PathBuf {
        self.path.join(format!("{:0OFFSET_DIGITS$}.{extension}", offset.0))
    }

    pub(crate) fn file(&self, mut path: PathBuf) -> Arc<CachedFile> {
        path.shrink_to_fit();
        self.files.file(path)
    }

    pub(crate) fn gate(&self) -> LockGuard<'_, Gate> {
        self.gate.lock()
    }

    /// Takes the gate for a job that was planned in `generation`, or fails if the job has been overtaken.
    pub(crate) fn enter(&self, generation: u64) -> Result<LockGuard<'_, Gate>> {
        Some(self.gate()).filter(|gate| gate.generation == generation).ok_or(LogError::Overtaken)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        small_file::sync_path(&self.path)
    }

    /// The files that are named for an offset, in order, each with all that follows its first dot.
    pub(crate) fn list(&self) -> Result<Vec<(Offset, String)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path).opening(&self.path)? {
            let path = entry.reading(&self.path)?;
            if let Some((digits, extension)) = file_name(&path).and_then(|name| name.split_once('.'))
                && digits.len() == OFFSET_DIGITS
                && digits.bytes().all(|byte| byte.is_ascii_digit())
                && let Ok(offset) = digits.parse()
            {
                files.push((offset, extension.to_owned()));
            }
        }
        files.sort();
        Ok(files)
    }

    pub(crate) fn remove_segment(&self, base: Offset) -> Result<()> {
        SEGMENT_FILES.iter().try_for_each(|extension| small_file::remove(&self.numbered(base, extension)))
    }

    /// Writes a new log's topic id and journal key, without a sync.
    pub(crate) fn write_identity(&self, id: TopicId, key: JournalKey) -> Result<()> {
        small_file::overwrite(&self.named(TOPIC_ID), encode_identity(id, key).as_bytes())
    }

    pub(crate) fn replace_identity(&self, id: TopicId, key: JournalKey) -> Result<()> {
        small_file::replace(&self.named(TOPIC_ID), encode_identity(id, key).as_bytes())
    }

    pub(crate) fn store_start(&self, gate: &mut Gate, start: Offset) -> Result<()> {
        small_file::replace(&self.named(START_OFFSET), &Format::START_OFFSET.encode(&start))?;
        gate.start = start;
        Ok(())
    }
}

/// Kafka's two lines, and a third that Kafka does not read.
fn encode_identity(id: TopicId, key: JournalKey) -> String {
    format!("version: 0\ntopic_id: {id}\n{}", key.line())
}

/// Reads a partition's topic id, and its journal key unless that is damaged. Returns `None` if the file is missing or
/// has no topic id, as a crash before its first sync may leave it.
pub(crate) fn read_identity(partition: &Path) -> Result<Option<(TopicId, Option<JournalKey>)>> {
    let bytes = small_file::read(&partition.join(TOPIC_ID))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    let id = lines.iter().find_map(|line| line.strip_prefix("topic_id:")?.trim().parse().ok());
    let key = lines.get(2).map_or(Some(JournalKey::default()), |line| JournalKey::parse(line));
    Ok(id.map(|id| (id, key)))
}

pub(crate) fn read_topic_id(partition: &Path) -> Result<Option<TopicId>> {
    Ok(read_identity(partition)?.map(|(id, _)| id))
}

/// The last part of a path, if it is UTF-8, as every name that a log writes is.
pub(crate) fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}
