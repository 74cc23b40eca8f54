//! A follower that begins at its leader's local start.

use super::*;

#[test]
fn a_log_that_starts_with_its_leaders_producers_knows_retries_of_batches_that_it_never_had() {
    let (mut leader, mut follower) = (Bench::new(LogConfig::default()), Bench::new(LogConfig::default()));
    let writes = [producer(1, 3, 0), producer(2, 0, 0), producer(2, 0, 1), producer(2, 0, 2)];
    let first = writes.map(|producer| leader.write_as(producer, 0, "k=v").unwrap().base_offset);
    follower.log.restart_with_producers(Offset(2), &leader.log.producers_below(Offset(2)), follower.now).unwrap();
    follower.log.append_replicated(&leader.read(Offset(2), Offset(4), usize::MAX, true), follower.now).unwrap();
    for is_clean in [false, true] {
        follower.reopen(is_clean);
        let retried = writes.map(|producer| follower.write_as(producer, 1, "k=v").unwrap());
        assert_eq!(retried.map(|retry| (retry.duplicate, retry.base_offset)), first.map(|offset| (true, offset)));
        assert!(follower.write_as(producer(1, 2, 0), 1, "k=v").is_err(), "an older epoch is fenced");
    }
}
