//! What this process uses of the machine.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The unit of the times in `/proc`, which Linux fixes whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The time spent on a processor, in the program and in the kernel.
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
    pub open_files: u64,
    pub threads: u64,
    pub started: SystemTime,
}

/// Reads the usage, or returns `None` on a machine without Linux's `/proc`. It blocks while it counts the open files.
pub fn usage() -> Option<Usage> {
    if_simulated!(None);
    let [stat, status, machine] =
        ["/proc/self/stat", "/proc/self/status", "/proc/stat"].map(|path| fs::read(path).ok());
    // One of the files is the listing itself.
    let open_files = fs::read_dir("/proc/self/fd").ok()?.count().saturating_sub(1) as u64;
    let text = String::from_utf8_lossy;
    parse(&text(&stat?), &text(&status?), &text(&machine?), open_files)
}

fn parse(stat: &str, status: &str, machine: &str, open_files: u64) -> Option<Usage> {
    // The second field is the program's name in brackets, which may itself hold spaces and brackets.
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    let ticks = |number: usize| Some(TICK.mul_f64(fields.get(number - 3)?.parse::<u64>().ok()? as f64));
    let labelled = |text: &str, label: &str| {
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    // proc_pid_stat(5) numbers the fields.
    let (user, system, since_boot) = (ticks(14)?, ticks(15)?, ticks(22)?);
    Some(Usage {
        cpu: user + system,
        resident_bytes: labelled(status, "VmRSS:")? << 10,
        virtual_bytes: labelled(status, "VmSize:")? << 10,
        open_files,
        threads: labelled(status, "Threads:")?,
        started: UNIX_EPOCH + Duration::from_secs(labelled(machine, "btime ")?) + since_boot,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_does_not_shift_the_fields() {
        let stat = "7 (a) b 1) S 1 7 7 0 -1 0 9 0 0 0 150 50 3 4 20 0 6 0 400 9999 99";
        let status = "Name:\ta) b 1\nVmSize:\t    2048 kB\nVmRSS:\t    1024 kB\nThreads:\t6\n";
        let expected = Usage {
            cpu: Duration::from_secs(2),
            resident_bytes: 1 << 20,
            virtual_bytes: 2 << 20,
            open_files: 5,
            threads: 6,
            started: UNIX_EPOCH + Duration::from_secs(1004),
        };
        assert_eq!(parse(stat, status, "cpu 1 2\nbtime 1000\n", 5), Some(expected));
    }
}
