//! What processes have used, by `/proc`.

use std::fs;
use std::time::Duration;

/// The unit of CPU time in `/proc`, whatever the kernel's own tick.
pub(crate) const TICK: Duration = Duration::from_millis(10);

/// A task's CPU time, in user and kernel mode. `task` is a pid, or `thread-self`.
pub(crate) fn cpu(task: &str) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    after_name.split(' ').skip(11).take(2).map(|ticks| TICK * ticks.parse::<u32>().unwrap()).sum()
}

pub(crate) fn resident_bytes(pid: &str) -> u64 {
    let resident = field(&format!("/proc/{pid}/status"), "VmRSS").expect("the process has ended");
    resident.trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// The most memory that a process has had resident, by the text of its `status` file.
pub(crate) fn peak_resident_bytes(status: &str) -> Option<u64> {
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10)
}

/// How many bytes a process has read that the page cache could not give it.
pub(crate) fn bytes_read_from_disk(pid: &str) -> u64 {
    field(&format!("/proc/{pid}/io"), "read_bytes").expect("this kernel does not count reads").parse().unwrap()
}

/// One value from a file of `name: value` lines.
pub(crate) fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(found, _)| found.trim() == name)?;
    Some(value.trim().into())
}
