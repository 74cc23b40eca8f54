//! The queue between those who log and the thread that writes, so that a reader who stalls holds up no one (rule 19).

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::warn;

/// The queue holds tens of thousands of lines, which is more than any failover writes.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long an exit waits for the last lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Each write is one line. A full queue drops its oldest, so that a node's last words are kept.
#[derive(Default)]
pub(super) struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// The lines that were dropped since that was last said.
    dropped: u64,
    is_writing: bool,
}

impl LogQueue {
    /// Starts the thread that writes to `sink`.
    pub(super) fn start(sink: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let writer = queue.clone();
        thread::Builder::new().name("log".to_owned()).spawn(move || writer.drain_into(sink))?;
        Ok(queue)
    }

    pub(super) fn push(&self, line: Vec<u8>) {
        let mut state = self.state.lock();
        while state.bytes + line.len() > MAX_QUEUED_BYTES && state.pop().is_some() {
            state.dropped += 1;
        }
        state.bytes += line.len();
        state.lines.push_back(line);
        self.changed.notify_all();
    }

    /// Waits until every line is written, but not for a reader who has stalled.
    pub(super) fn finish(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.changed.wait_while_for(&mut self.state.lock(), is_busy, FLUSH_TIMEOUT);
    }

    fn drain_into(&self, mut sink: impl Write) {
        let mut state = self.state.lock();
        loop {
            while let Some(line) = state.pop() {
                state.is_writing = true;
                // If a write fails, there is nowhere left to say so.
                let _ = MutexGuard::unlocked(&mut state, || sink.write_all(&line));
                // A queue that is still full would drop a line for each such warning.
                if state.dropped > 0 && state.bytes < MAX_QUEUED_BYTES / 2 {
                    let dropped = std::mem::take(&mut state.dropped);
                    MutexGuard::unlocked(&mut state, || {
                        warn!("{dropped} log lines were dropped, because standard error was not read in time");
                    });
                }
            }
            state.is_writing = false;
            self.changed.notify_all();
            self.changed.wait(&mut state);
        }
    }
}

impl State {
    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_costs_the_oldest_lines_and_holds_up_neither_a_writer_nor_an_exit() {
        let (reader, writer) = io::pipe().unwrap();
        let queue = LogQueue::start(writer).unwrap();
        // The log of this test process, which gets the warning.
        tracing_subscriber::fmt().with_writer(queue.clone()).init();
        let written = 2 * MAX_QUEUED_BYTES / 1000;
        (0..written).for_each(|number| queue.push(format!("{number:999}\n").into()));
        queue.finish();

        let (mut lines, mut numbers) = (BufReader::new(reader).lines().map(Result::unwrap), Vec::<usize>::new());
        let warning = lines.find(|line| line.trim().parse().map(|number| numbers.push(number)).is_err()).unwrap();
        assert!(numbers.is_sorted() && numbers.ends_with(&[written - 1]));
        assert!(warning.contains(&format!(" {} log lines were dropped", written - numbers.len())), "{warning}");
    }
}
