//! SIGHUP, which a closing terminal or a log rotator sends.

use rustix::process::Signal;

use crate::planned;

#[test]
fn a_hangup_stops_a_node_cleanly_with_a_status_that_has_it_restarted() {
    let mut cluster = planned(1, &[]);
    // The tests themselves may run under nohup.
    cluster[1].wrapper = ["env", "--default-signal=HUP"].map(String::from).into();
    cluster[1].start();
    cluster[1].process().signal(Signal::HUP);
    assert_eq!(cluster[1].wait_for_exit().0.code(), Some(129));
    assert!(cluster[1].directory.join("clean-stop").exists());
}

#[test]
fn a_node_under_nohup_outlives_a_hangup() {
    let mut cluster = planned(1, &[]);
    cluster[1].wrapper = vec!["nohup".into()];
    cluster[1].start();
    cluster[1].process().signal(Signal::HUP);
    cluster.create_topic("t", "1", &[]);
    cluster[1].stop();
}
