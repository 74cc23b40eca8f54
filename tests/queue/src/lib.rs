//! What the members of a share group did and were told, and the check of that against the logs.
//!
//! The order of the events is the only clock. A member notes each request before it sends it, and each response after it
//! has it, so an event that comes later in the history cannot have caused an earlier one.

mod check;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::check::{Anomaly, Counts, DeadLetter, Log};

/// The errors with which a broker takes none of a partition's acknowledgements: `INVALID_RECORD_STATE`,
/// `SHARE_SESSION_NOT_FOUND` and `INVALID_SHARE_SESSION_EPOCH`. After any other they may hold, or not.
const REFUSALS: [i16; 3] = [121, 122, 123];

/// A step of one member, which has one request under way at a time. A partition's name is `topic-index`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Fetching,
    Fetched {
        partition: String,
        records: Vec<Acquired>,
    },
    Acknowledging {
        partition: String,
        verdicts: Vec<(i64, Verdict)>,
    },
    /// The error code for the member's last acknowledgements in a partition. Those that get none have an unknown outcome.
    Answered {
        partition: String,
        code: i16,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acquired {
    pub offset: i64,
    pub count: i16,
    pub value: String,
}

/// The types of acknowledgement, by their numbers in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

#[derive(Default)]
pub struct History {
    now: Time,
    /// When each member sent its last fetch.
    fetches: BTreeMap<String, Time>,
    /// For each member and partition, the offsets in the acknowledgements that wait for an answer.
    unanswered: BTreeMap<(String, String), Vec<i64>>,
    partitions: BTreeMap<String, BTreeMap<i64, RecordHistory>>,
}

/// An event's place in the history, from 1.
type Time = usize;

#[derive(Debug, Default)]
struct RecordHistory {
    deliveries: Vec<Delivery>,
    acknowledgements: Vec<Acknowledgement>,
}

#[derive(Debug)]
struct Delivery {
    member: String,
    asked: Time,
    count: i16,
    value: String,
}

#[derive(Debug)]
struct Acknowledgement {
    member: String,
    verdict: Verdict,
    /// The count of the delivery that it is about.
    count: i16,
    sent: Time,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Unknown,
    Refused,
    Confirmed(Time),
}

impl Verdict {
    /// What a member makes of a record, given a `roll` below 100. Some offsets are poisonous, and no member accepts those.
    pub fn choose(offset: i64, poison_interval: i64, roll: u8) -> Self {
        match (offset % poison_interval, roll) {
            (3, _) | (_, 0..=1) => Self::Release,
            (11, _) | (_, 2) => Self::Reject,
            _ => Self::Accept,
        }
    }
}

impl History {
    pub fn note(&mut self, member: &str, event: Event) {
        self.now += 1;
        match event {
            Event::Fetching => _ = self.fetches.insert(member.into(), self.now),
            Event::Fetched { partition, records } => {
                let (all, asked) = (self.partitions.entry(partition).or_default(), self.fetches[member]);
                for Acquired { offset, count, value } in records {
                    all.entry(offset).or_default().deliveries.push(Delivery {
                        member: member.into(),
                        asked,
                        count,
                        value,
                    });
                }
            }
            Event::Acknowledging { partition, verdicts } => {
                for &(offset, verdict) in &verdicts {
                    let (sent, outcome, record) = (self.now, Outcome::Unknown, self.record(&partition, offset));
                    let count =
                        record.deliveries.iter().rfind(|one| one.member == member).expect("it was delivered").count;
                    record.acknowledgements.push(Acknowledgement {
                        member: member.into(),
                        verdict,
                        count,
                        sent,
                        outcome,
                    });
                }
                self.unanswered
                    .insert((member.into(), partition), verdicts.iter().map(|(offset, _)| *offset).collect());
            }
            Event::Answered { partition, code } => {
                let outcome = match code {
                    0 => Outcome::Confirmed(self.now),
                    _ if REFUSALS.contains(&code) => Outcome::Refused,
                    _ => Outcome::Unknown,
                };
                for offset in self.unanswered.remove(&(member.into(), partition.clone())).expect("they were sent") {
                    let sent =
                        self.record(&partition, offset).acknowledgements.iter_mut().rfind(|one| one.member == member);
                    sent.expect("it was sent").outcome = outcome;
                }
            }
        }
    }

    fn record(&mut self, partition: &str, offset: i64) -> &mut RecordHistory {
        self.partitions.entry(partition.into()).or_default().entry(offset).or_default()
    }
}
