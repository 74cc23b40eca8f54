//! One step of a search: reading a part of the log, and picking out the records that match.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_host::time;
use raftsman_ids::{Offset, Timestamp};
use raftsman_peer::Failure;
use raftsman_peer::records::{Clipped, MatchLimit, MatchedRecord, RecordScan, ScanRecords, Visibility};
use raftsman_records::{Allowance, Batch, Batches, Header, Matcher, Record, TimestampType};
use raftsman_replication::LogPosition;

use super::{Isolation, PartitionFetch, ReadResult, Records, Replica};
use crate::decompression::AttemptError;

/// How much of the log one scan reads, and about the most that it returns.
const SCAN_BYTES: usize = 2 << 20;
/// A scan stops after this long, so that other searches get their turn.
const SCAN_TIME: Duration = Duration::from_millis(50);
/// To read the clock takes longer than to judge a small record.
const BYTES_BETWEEN_CLOCKS: usize = 4096;
/// A scan offers its core this often. A low priority alone lets it finish a time slice while a write waits.
const YIELD_INTERVAL: Duration = Duration::from_micros(200);

impl Replica {
    /// The offsets that a consumer could read, from the first record of `since` or later.
    pub async fn locate_records(
        self: &Arc<Self>,
        since: Option<Timestamp>,
        reads_committed: bool,
    ) -> Result<Range<Offset>, Failure> {
        let locate = async {
            let (isolation, start) = (Isolation::committed_if(reads_committed), self.earliest(None)?.offset);
            let end = self.latest(None, isolation)?.offset.max(start);
            let Some(since) = since else { return Ok(start..end) };
            let first = self.find_by_time(None, Some(since.max(Timestamp(0))), isolation).await?;
            Ok(first.map_or(end, |first| first.offset.min(end))..end)
        };
        locate.await.map_err(|error: ResponseError| self.unsearchable(format_args!("its leader answered {error:?}")))
    }

    /// Scans at most `max_bytes` of the log, but at least one batch. `pay` is told the bytes and the time that this took,
    /// even if it fails or its caller has left.
    pub async fn scan_records(
        self: &Arc<Self>,
        request: ScanRecords,
        max_bytes: usize,
        pay: impl Fn(usize, Duration) + Send + 'static,
    ) -> Result<RecordScan, Failure> {
        let Range { start, end } = request.offsets.clone();
        let reading = self.read_for_scan(start, request.reads_committed, max_bytes.min(SCAN_BYTES)).await?;
        let Some(read_bytes) = reading.records.as_ref().map(Records::size) else {
            let readable = if request.reads_committed { reading.last_stable_offset } else { reading.high_watermark };
            let is_rest_compacted = start < readable && !reading.has_records;
            let next = if start < reading.log_start {
                reading.log_start
            } else if is_rest_compacted {
                readable
            } else {
                return Err(self.unsearchable(format_args!("its leader has no offset {start}")));
            };
            return Ok(RecordScan { next: next.min(end), ..RecordScan::default() });
        };
        let has_pattern = request.criteria.pattern.is_some();
        let scan = self.services.decompression.search(has_pattern, move |allowance| {
            let began = time::now();
            let scan = Scanner::new(&request, &reading, allowance).and_then(Scanner::run);
            let failed_bytes = if scan.as_ref().is_err_and(io::Error::is_over_allowance) { 0 } else { read_bytes };
            pay(scan.as_ref().map_or(failed_bytes, |scan| scan.bytes), time::since(began));
            scan
        });
        scan.await.map_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                self.request_scrub();
            }
            self.unsearchable(format_args!("at offset {start}, {error}"))
        })
    }

    async fn read_for_scan(
        self: &Arc<Self>,
        from: Offset,
        reads_committed: bool,
        max_bytes: usize,
    ) -> Result<ReadResult, Failure> {
        let wanted = PartitionFetch {
            leader_epoch: None,
            position: LogPosition { end: from, last_epoch: None, reached_epoch: None },
            isolation: Isolation::committed_if(reads_committed),
            takes_empty_batch: true,
            max_remote_bytes: max_bytes,
        };
        let reading = self.read_patiently(wanted, max_bytes).await;
        let mut reading = reading.map_err(|error| self.unsearchable(format_args!("its leader answered {error:?}")))?;
        if !reads_committed {
            // The aborted records are returned too, and must be marked.
            reading.aborted = self.state.lock().log.aborted().map(Box::new);
        }
        Ok(reading)
    }

    fn unsearchable(&self, cause: std::fmt::Arguments<'_>) -> Failure {
        Failure::Unavailable(format!("{} cannot be searched: {cause}", self.name))
    }
}

struct Scanner<'a> {
    request: &'a ScanRecords,
    reading: &'a ReadResult,
    matcher: Matcher,
    allowance: Allowance,
    matches: VecDeque<MatchedRecord>,
    matched_bytes: usize,
    next: Offset,
    /// When the scan is to stop. It counts from the first record, which may lie deep in a compressed batch.
    deadline: Option<Instant>,
    bytes_since_clock: usize,
    yielded_at: Instant,
}

impl<'a> Scanner<'a> {
    fn new(request: &'a ScanRecords, reading: &'a ReadResult, allowance: Allowance) -> io::Result<Self> {
        Ok(Self {
            request,
            reading,
            matcher: request.criteria.clone().compile().map_err(io::Error::other)?,
            allowance,
            matches: VecDeque::new(),
            matched_bytes: 0,
            next: request.offsets.start,
            deadline: None,
            bytes_since_clock: 0,
            yielded_at: time::now(),
        })
    }

    /// Stops before a batch that cannot be read, and fails if that is the first. No record is ever passed over. It blocks.
    fn run(mut self) -> io::Result<RecordScan> {
        let Range { start, end } = self.request.offsets.clone();
        let mut buffer = Vec::new();
        self.reading.records.iter().try_for_each(|records| records.read_into(&mut buffer))?;
        let mut bytes = 0;
        for batch in Batches::new(&buffer) {
            let outcome = batch.and_then(Batch::checked).map_err(damaged).and_then(|batch| {
                bytes += batch.header().size();
                self.scan_batch(batch)
            });
            match outcome {
                Err(error) if self.next == start => return Err(error),
                Ok(ControlFlow::Continue(())) if self.next < end => {}
                _ => break,
            }
        }
        Ok(RecordScan { matches: self.matches.into(), next: self.next.min(end), bytes, throttle: Duration::ZERO })
    }

    fn scan_batch(&mut self, batch: Batch<'_>) -> io::Result<ControlFlow<()>> {
        let header = batch.header();
        // No checksum covers the offset, and one that has rotted would make a gap of the records before it.
        let overlaps = self.next > self.request.offsets.start && header.base_offset() < self.next;
        if overlaps || header.end_offset() <= self.next || header.end_offset() > self.reading.high_watermark {
            return Err(damaged("a batch is out of place"));
        }
        let visibility = self.visibility(header);
        let is_hidden = header.is_control() || (self.request.reads_committed && visibility != Visibility::Committed);
        let is_too_old = self.request.criteria.since.is_some_and(|since| header.max_timestamp() < since);
        if !(is_hidden || is_too_old) {
            let mut records = batch.records_within(self.allowance);
            let end = self.request.offsets.end;
            while let Some(record) = records.next_record().map_err(damaged)?.filter(|record| record.offset < end) {
                if record.offset >= self.next && self.scan_record(record, header, visibility).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        self.next = header.end_offset();
        Ok(ControlFlow::Continue(()))
    }

    #[inline]
    fn scan_record(&mut self, record: Record<'_>, batch: &Header, visibility: Visibility) -> ControlFlow<()> {
        let Record { offset, timestamp, key, value, ref headers } = record;
        self.next = offset + 1;
        if self.matcher.matches(timestamp, key, value, headers.clone()) {
            self.keep(clip_record(record, batch, visibility, self.request.clip))?;
        }
        self.bytes_since_clock += 1 + value.map_or(0, <[u8]>::len);
        if self.bytes_since_clock < BYTES_BETWEEN_CLOCKS {
            return ControlFlow::Continue(());
        }
        self.bytes_since_clock = 0;
        let now = time::now();
        if now > self.yielded_at + YIELD_INTERVAL {
            thread::yield_now();
            self.yielded_at = time::now();
        }
        if now < *self.deadline.get_or_insert(now + SCAN_TIME) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn visibility(&self, batch: &Header) -> Visibility {
        match self.reading.is_aborted(batch) {
            true => Visibility::Aborted,
            false if batch.base_offset() >= self.reading.last_stable_offset => Visibility::Unstable,
            false => Visibility::Committed,
        }
    }

    /// Adds a match, and says whether there is room for more.
    fn keep(&mut self, record: MatchedRecord) -> ControlFlow<()> {
        self.matched_bytes += memory_of(&record);
        self.matches.push_back(record);
        match self.request.limit {
            MatchLimit::First(count) if self.matches.len() >= count => return ControlFlow::Break(()),
            MatchLimit::Last(count) if self.matches.len() > count => {
                self.matched_bytes -= self.matches.pop_front().as_ref().map_or(0, memory_of);
            }
            _ => {}
        }
        if self.matched_bytes < SCAN_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

fn clip_record(record: Record<'_>, batch: &Header, visibility: Visibility, clip: Option<usize>) -> MatchedRecord {
    let limit = clip.unwrap_or(usize::MAX);
    let clip =
        |bytes: &[u8]| Clipped { head: Bytes::copy_from_slice(&bytes[..bytes.len().min(limit)]), length: bytes.len() };
    let (header_count, mut header_bytes) = (record.headers.len(), 0);
    let headers = record.headers.take_while(|(name, value)| {
        let has_room = header_bytes < limit;
        header_bytes += size_of::<Clipped>() + name.len() + value.map_or(0, <[u8]>::len);
        has_room
    });
    MatchedRecord {
        offset: record.offset,
        timestamp: record.timestamp,
        has_log_append_time: batch.timestamp_type() == TimestampType::LogAppendTime,
        leader_epoch: batch.leader_epoch(),
        visibility,
        key: record.key.map(clip),
        value: record.value.map(clip),
        headers: headers.map(|(name, value)| (clip(name), value.map(clip))).collect(),
        header_count,
    }
}

fn memory_of(record: &MatchedRecord) -> usize {
    let headers = record.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
    let fields = [record.key.as_ref(), record.value.as_ref()].into_iter().chain(headers).flatten();
    size_of::<MatchedRecord>() + fields.map(|field| size_of::<Clipped>() + field.head.len()).sum::<usize>()
}

fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
