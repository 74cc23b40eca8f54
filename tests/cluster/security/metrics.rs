//! The series about a node's certificates and its process.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use raftsman_security::SecurityProtocol;
use raftsman_tests::until_eq;

use super::secured;

#[test]
fn a_scrape_follows_a_renewed_certificate_and_describes_the_process() {
    let unix_time = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let began = unix_time();
    let (cluster, ca) = secured(1, SecurityProtocol::SaslSsl, &[]);
    let value = |series: &str| {
        let page = cluster[1].get("/metrics").body;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse::<f64>().ok())
    };
    let expiry = |listener: &str, store: &str| {
        value(&format!("raftsman_certificate_expiry_timestamp_seconds{{listener=\"{listener}\",store=\"{store}\"}}"))
    };
    let hours_left = |listener, store| expiry(listener, store).map(|time| ((time - began) / 3600.0).round());
    assert_eq!(["PLAINTEXT", "CONTROLLER", "ADMIN"].map(|listener| hours_left(listener, "keystore")), [Some(24.0); 3]);
    // The client listener asks for no certificate, and so trusts no one.
    assert_eq!(["PLAINTEXT", "CONTROLLER"].map(|listener| hours_left(listener, "truststore")), [None, Some(24.0)]);
    ca.issue_until("node", &["127.0.0.1".into()], SystemTime::now() + Duration::from_secs(2 * 3600));
    until_eq(|| hours_left("CONTROLLER", "keystore"), Some(2.0));

    let process = |name: &str| value(&format!("process_{name}")).expect(name);
    let count = |part| fs::read_dir(format!("/proc/{}/{part}", cluster[1].process().pid())).unwrap().count() as f64;
    // The machine's boot time is known only to the second.
    assert!((began - 2.0..unix_time() + 2.0).contains(&process("start_time_seconds")));
    assert!((0.01..600.0).contains(&process("cpu_seconds_total")));
    assert!((1e6..process("virtual_memory_bytes")).contains(&process("resident_memory_bytes")));
    assert!(process("open_fds") < process("max_fds"));
    until_eq(
        || [process("open_fds") - count("fd"), process("threads") - count("task")].map(|gap| gap.abs() <= 1.0),
        [true; 2],
    );
}
