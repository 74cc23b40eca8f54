//! Scripts of reading from the nearest replica (KIP-392).

use kafka_protocol::ResponseError::{NotLeaderOrFollower, OffsetNotAvailable, OffsetOutOfRange};

use super::*;

fn at(offset: i64, last_epoch: Option<i32>) -> LogPosition {
    let last_epoch = last_epoch.map(LeaderEpoch);
    LogPosition { end: Offset(offset), last_epoch, reached_epoch: last_epoch }
}

impl Script {
    /// A follower with three records, of which two are committed.
    fn fed_follower() -> Self {
        let mut script = Self::led_by(2, CACHING);
        script.copy(&[1, 1, 1], 2, false).feed(0, false);
        script
    }

    fn feed(&mut self, leader_start: i64, has_waiting_consumer: bool) {
        self.machine.handle_fed(self.now, Offset(leader_start), || has_waiting_consumer);
    }

    fn consume_at(&mut self, position: LogPosition) -> Result<(), ResponseError> {
        let (offset, log_match) = (position.end, position.compare_with(&self.log));
        let has_records = log_match == LogMatch::Matches && offset < self.machine.high_watermark();
        self.machine.handle_consumer_fetch(self.now, &self.log, ConsumerFetch { offset, log_match, has_records })
    }

    fn consume(&mut self, offset: i64) -> Result<(), ResponseError> {
        self.consume_at(at(offset, None))
    }

    fn can_serve(&self) -> bool {
        self.machine.can_serve_consumers(&self.log)
    }

    /// Where a consumer is sent, if these followers are in its rack and have offered.
    fn hint(&self, offset: i64, offers: &[i32]) -> Option<i32> {
        let offers = offers.iter().map(|node| (NodeId(*node), BrokerEpoch(1)));
        self.machine.preferred_read_replica(at(offset, None), offers, all_active).map(|node| node.0)
    }
}

#[test]
fn a_follower_calls_out_of_range_only_what_its_leader_has_deleted() {
    let mut script = Script::fed_follower();
    assert_eq!([0, 2, 3, 4].map(|offset| script.consume(offset)), [Ok(()), Ok(()), Ok(()), Err(OffsetNotAvailable)]);
    assert_eq!(script.consume_at(at(2, Some(7))), Err(NotLeaderOrFollower), "only a leader names a diverging epoch");

    // An earlier leader had deleted more than this one has.
    (script.log.start, script.log.epochs) = (2, vec![1]);
    script.feed(1, false);
    assert_eq!([0, 1].map(|offset| script.consume(offset)), [Err(OffsetOutOfRange), Err(NotLeaderOrFollower)]);
}

#[test]
fn a_follower_that_gets_no_records_gives_what_it_has_and_keeps_no_consumer_waiting() {
    let (mut cut_off, mut in_new_epoch) = (Script::fed_follower(), Script::fed_follower());
    cut_off.machine.set_fed(false);
    in_new_epoch.elect(Some(3), 2);
    for script in [&mut cut_off, &mut in_new_epoch] {
        assert_eq!((script.consume(1), script.consume(2)), (Ok(()), Err(NotLeaderOrFollower)));
        assert!(!script.can_serve());
        script.feed(0, false);
        assert_eq!((script.consume(2), script.can_serve()), (Ok(()), true));
    }
}

#[test]
fn a_replica_that_may_lack_committed_records_serves_no_consumer() {
    let troubles: [fn(&mut Script); 5] = [
        |script| _ = script.set_isr(&[2, 3]),
        |script| _ = script.copy(&[], 4, false),
        |script| _ = script.elect(None, 2),
        |script| _ = script.machine.handle_failure(),
        |script| script.machine.handle_shutdown(),
    ];
    for (row, trouble) in troubles.into_iter().enumerate() {
        let mut script = Script::fed_follower();
        trouble(&mut script);
        assert_eq!((script.consume(0), script.can_serve()), (Err(NotLeaderOrFollower), false), "row {row}");
    }
}

#[test]
fn a_follower_asks_for_prompt_high_watermarks_only_while_it_has_consumers() {
    let mut script = Script::fed_follower();
    assert!(!script.machine.has_consumers());
    script.consume(2).unwrap();
    for (seconds, is_waiting, expected) in [(29, false, true), (3600, true, true), (30, false, false)] {
        script.now += Duration::from_secs(seconds);
        script.feed(0, is_waiting);
        assert_eq!(script.machine.has_consumers(), expected, "after {seconds} s");
    }
}

#[test]
fn a_leader_names_the_furthest_sound_follower_that_has_the_offset() {
    let mut script = Script::led_by(1, CACHING);
    script.produce("a", Acks::Leader).produce("b", Acks::Leader);
    assert_eq!(script.hint(0, &[2, 3]), None, "neither has fetched in this epoch");
    script.fetched_by(&[3], 1).grant(2, 2, 1);
    assert_eq!([0, 1, 2].map(|offset| script.hint(offset, &[2, 3])), [Some(3), Some(2), Some(2)]);
    assert_eq!([1, 2].map(|offset| script.hint(offset, &[3])), [Some(3), None]);
    assert_eq!(script.hint(1, &[]), None, "an older release makes no offer");

    let hint = |position, offered_in, active_in: Option<i64>| {
        let offers = [(NodeId(2), BrokerEpoch(offered_in))].into_iter();
        script.machine.preferred_read_replica(position, offers, |_| active_in.map(BrokerEpoch))
    };
    assert_eq!(hint(at(1, Some(1)), 1, Some(1)), Some(NodeId(2)));
    assert_eq!(hint(at(1, Some(0)), 1, Some(1)), None, "the consumer comes from an older epoch");
    assert_eq!(hint(at(1, None), 1, None), None, "the follower is fenced or stopping");
    assert_eq!(hint(at(1, None), 2, Some(2)), None, "the follower has restarted since it fetched");

    script.machine.set_sick_followers(&nodes(&[2]));
    assert_eq!(script.hint(1, &[2, 3]), Some(3));
    script.machine.set_sick_followers(&[]);
    script.tick_after(MAX_LAG);
    assert_eq!(script.hint(1, &[3]), None, "it is about to leave the ISR");
    assert_eq!(script.set_isr(&[1, 2]).hint(1, &[3]), None);
}
