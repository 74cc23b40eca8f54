//! Each check fails alone, and none fails on what the rules allow.

use super::*;

const LIMIT: i16 = 3;

/// Checks a partition with the offsets 0 and 1, and returns the anomalies' names. The steps are about offset 1, and
/// offset 0 is accepted at the step `unblock`, or last. A dead letter is its count and whether it was rejected.
fn anomalies(steps: &str, letter: Option<(i16, bool)>) -> String {
    let (mut history, partition) = (History::default(), || "t-0".to_owned());
    let fetched = |offset, count| Event::Fetched {
        partition: partition(),
        records: vec![Acquired { offset, count, value: "v".into() }],
    };
    let sends = |offset, verdict| Event::Acknowledging { partition: partition(), verdicts: vec![(offset, verdict)] };
    let answered = |code| Event::Answered { partition: partition(), code };
    for step in steps.split(", ").chain((!steps.contains("unblock")).then_some("z unblock")) {
        let (member, actions) = step.split_once(' ').unwrap();
        for action in actions.split(' ') {
            let events = match action {
                "unblock" => vec![Event::Fetching, fetched(0, 1), sends(0, Verdict::Accept), answered(0)],
                "asks" => vec![Event::Fetching],
                "strays" => vec![fetched(2, 1)],
                "accepts" => vec![sends(1, Verdict::Accept)],
                "releases" => vec![sends(1, Verdict::Release)],
                "rejects" => vec![sends(1, Verdict::Reject)],
                "confirmed" => vec![answered(0)],
                "refused" => vec![answered(121)],
                "failed" => vec![answered(6)],
                count => vec![fetched(1, count.parse().unwrap())],
            };
            events.into_iter().for_each(|event| history.note(member, event));
        }
    }
    let values = BTreeMap::from([(0, "v".into()), (1, "v".into())]);
    let log = Log { partition: partition(), values, is_whole: true, may_have_lost: false, start_offset: 2 };
    let letter = letter.map(|(count, is_rejected)| DeadLetter {
        partition: partition(),
        offset: 1,
        count,
        is_rejected,
        value: "v".into(),
    });
    let report = history.check(&[log], letter.as_slice(), LIMIT).err().unwrap_or_default();
    report.lines().map(|line| line.split([' ', ',']).nth(1).unwrap()).collect()
}

#[test]
fn each_anomaly_is_found_alone() {
    for (steps, letter, expected) in [
        ("a asks 1 accepts refused", None, "Lost"),
        ("a asks 1 rejects confirmed", None, "Lost"),
        ("a asks 1 accepts confirmed, b asks 1", None, "CameBack"),
        ("a asks 1 releases confirmed, b asks 1 accepts", None, "CountWentBack"),
        ("a asks 4 accepts", None, "OverLimit"),
        ("a asks 1, b asks 2 accepts confirmed, a accepts confirmed", None, "FinishedTwice"),
        ("a asks 3 accepts confirmed", Some((3, false)), "FinishedTwice"),
        ("a asks 1 rejects refused", Some((1, true)), "WronglyDead"),
        ("a asks 2 releases", Some((2, false)), "WronglyDead"),
        ("a asks 1 accepts asks strays", None, "Phantom"),
    ] {
        assert_eq!(anomalies(steps, letter), expected, "{steps}");
    }
}

#[test]
fn unknown_outcomes_fetches_in_flight_and_late_acknowledgements_are_no_anomalies() {
    for (steps, letter) in [
        ("a asks 1 accepts", None),
        ("a asks 1 accepts failed, b asks 1 rejects confirmed", Some((1, true))),
        ("b asks, a asks 1 accepts confirmed, b 1 accepts refused", None),
        ("a asks 1, b asks 2 accepts confirmed, z unblock, a rejects confirmed", None),
        ("a asks 1", Some((3, false))),
    ] {
        assert_eq!(anomalies(steps, letter), "", "{steps}");
    }
}
