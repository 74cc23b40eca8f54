//! The series about this node's process, under the names that Prometheus's client libraries give them.

use std::fmt;
use std::time::UNIX_EPOCH;

use raftsman_host::fs;
use raftsman_host::process::{self, Usage};

use super::page::{Page, UNLABELLED};

pub(super) struct ProcessMetrics {
    usage: Option<Usage>,
    max_files: Option<u64>,
}

impl ProcessMetrics {
    /// Blocks while it counts the open files.
    pub(super) fn gather() -> Self {
        Self { usage: process::usage(), max_files: fs::open_file_limit() }
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Some(Usage { cpu, resident_bytes, virtual_bytes, open_files, threads, started }) = self.usage else {
            return Ok(());
        };
        let started = started.duration_since(UNIX_EPOCH).unwrap_or_default();
        page.seconds_counters(
            "process_cpu_seconds",
            "Processor time used, in the program and in the kernel",
            [(UNLABELLED, cpu)],
        )?;
        page.gauge("process_resident_memory_bytes", "Memory that is resident", resident_bytes)?;
        page.gauge("process_virtual_memory_bytes", "Address space that is mapped", virtual_bytes)?;
        page.gauge("process_open_fds", "Open files and sockets", open_files)?;
        page.gauges(
            "process_max_fds",
            "The limit on open files and sockets",
            self.max_files.map(|it| (UNLABELLED, it)),
        )?;
        page.gauge("process_threads", "Threads", threads)?;
        page.gauge("process_start_time_seconds", "When the process started, in Unix time", started.as_secs_f64())
    }
}
