//! Instances of one producer against a coordinator that fails over and loses its uncommitted records, over a network
//! that delays, repeats and drops requests, verifications and markers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp, TxnResult};

use super::scenarios::{Harness, TIMEOUT};
use super::{PreparedTransaction, ProducerIdAndEpoch, TransactionError};

const PARTITIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Request {
    Init(Option<ProducerIdAndEpoch>),
    Add(ProducerIdAndEpoch, usize),
    Write(ProducerIdAndEpoch, usize),
    End(ProducerIdAndEpoch, TxnResult),
}

#[derive(Clone, Debug)]
enum Message {
    /// A request, with the number of the producer's step that sent it.
    Request(usize, Request),
    /// A write that the coordinator has allowed, on its way back to the partition.
    Verified {
        step: usize,
        producer: ProducerIdAndEpoch,
        partition: usize,
        at: Timestamp,
    },
    Marker(PreparedTransaction, usize),
    DelayedResponse(usize, Result<Option<ProducerIdAndEpoch>, TransactionError>),
}

/// A model of how a partition accepts writes and markers. A record is the number of the step that wrote it.
#[derive(Default)]
struct Partition {
    latest: BTreeMap<ProducerId, (ProducerEpoch, Option<Timestamp>)>,
    open: BTreeMap<ProducerId, BTreeSet<usize>>,
    ended: BTreeMap<usize, TxnResult>,
}

#[derive(Default)]
struct Attempt {
    writes: Vec<usize>,
    asked: Option<TxnResult>,
    is_acknowledged: bool,
}

struct World {
    random: Rng,
    harness: Harness,
    bumps_epoch: bool,
    committed: usize,
    /// Messages that are held until the log is committed.
    held: Vec<Message>,
    network: Vec<Message>,
    /// The prepared transactions whose markers are in flight, with the partitions that have yet to answer.
    marking: Vec<(PreparedTransaction, BTreeSet<usize>)>,
    partitions: [Partition; PARTITIONS],
    step: usize,
    request: Request,
    attempts: Vec<Attempt>,
}

impl World {
    fn run(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut world = Self {
            harness: Harness::at_epoch(random.choice([0, i16::MAX - 9]).unwrap()).0,
            bumps_epoch: random.bool(),
            committed: 1,
            held: Vec::new(),
            network: Vec::new(),
            marking: Vec::new(),
            partitions: Default::default(),
            step: 0,
            request: Request::Init(None),
            attempts: vec![Attempt::default()],
            random,
        };
        (0..1500).for_each(|_| world.stir());
        let mut rounds = 0..100;
        while !world.network.is_empty() || world.harness.state().is_some_and(|state| state.is_open()) {
            assert!(rounds.next().is_some(), "seed {seed}: the transaction never ends");
            world.harness.pass(TIMEOUT);
            world.commit();
            world.send_markers();
            std::mem::take(&mut world.network).into_iter().for_each(|message| world.deliver(message));
        }
        world
    }

    fn stir(&mut self) {
        match self.random.u32(..200) {
            0 => self.begin(Request::Init(None)),
            1 => self.harness.pass(TIMEOUT / 2),
            2..=3 => self.fail_over(),
            4..=29 => self.network.push(Message::Request(self.step, self.request)),
            30..=39 => self.send_markers(),
            40..=79 => self.commit(),
            _ if self.network.is_empty() => {}
            _ => {
                let place = self.random.usize(..self.network.len());
                match self.random.u8(..10) {
                    0 => drop(self.network.swap_remove(place)),
                    1..=2 => self.deliver(self.network[place].clone()),
                    _ => {
                        let message = self.network.swap_remove(place);
                        self.deliver(message);
                    }
                }
            }
        }
    }

    /// Moves to a new coordinator, whose clock may be behind.
    fn fail_over(&mut self) {
        self.harness.log.truncate(self.random.usize(self.committed..=self.harness.log.len()));
        self.harness.now.wall.0 -= self.random.i64(0..1000);
        self.harness.fail_over();
        self.held.clear();
        self.marking.clear();
    }

    fn commit(&mut self) {
        self.committed = self.harness.log.len();
        self.network.append(&mut self.held);
        for prepared in self.harness.prepared.drain(..) {
            let partitions = prepared.partitions.iter().map(|partition| partition.index as usize).collect();
            self.marking.push((prepared, partitions));
        }
        for (prepared, _) in Vec::from_iter(self.marking.extract_if(.., |(_, left)| left.is_empty())) {
            self.harness.step(|shard, now, _| shard.handle_markers_written(now, &prepared));
        }
        self.harness.now.wall = self.harness.now.wall + Duration::from_millis(self.random.u64(..2));
    }

    fn send_markers(&mut self) {
        for (prepared, left) in &self.marking {
            self.network.extend(left.iter().map(|partition| Message::Marker(prepared.clone(), *partition)));
        }
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Request(step, request) => self.serve(step, request),
            Message::Verified { step, producer, partition, at } => {
                let log = &mut self.partitions[partition];
                let latest = log.latest.entry(producer.id).or_insert((producer.epoch, None));
                let has_ended = *latest > (producer.epoch, Some(at));
                // Sequence numbers keep out a repeat, and a write that a later one has overtaken.
                if !has_ended && !log.ended.contains_key(&step) {
                    *latest = (*latest).max((producer.epoch, None));
                    log.open.entry(producer.id).or_default().insert(step);
                }
                self.network.push(Message::DelayedResponse(
                    step,
                    if has_ended { Err(TransactionError::Fenced) } else { Ok(None) },
                ));
            }
            Message::Marker(prepared, partition) => {
                let (log, ProducerIdAndEpoch { id, epoch }) = (&mut self.partitions[partition], prepared.producer);
                if log.latest.get(&id) < Some(&(epoch, Some(prepared.decided))) {
                    log.latest.insert(id, (epoch, Some(prepared.decided)));
                    log.ended.extend(log.open.remove(&id).into_iter().flatten().map(|step| (step, prepared.outcome)));
                }
                self.marking
                    .iter_mut()
                    .filter(|(other, _)| *other == prepared)
                    .for_each(|(_, left)| _ = left.remove(&partition));
            }
            Message::DelayedResponse(step, reply) if step == self.step => self.hear(reply),
            Message::DelayedResponse(..) => {}
        }
    }

    fn serve(&mut self, step: usize, request: Request) {
        let reply = match request {
            // Nothing tells a late end of one transaction from the end of the next, unless they differ in epoch.
            Request::End(..) if !self.bumps_epoch && step != self.step => return,
            Request::End(producer, outcome) => self.harness.end(producer, outcome, self.bumps_epoch).map(Some),
            Request::Init(producer) => self.harness.init(producer).map(Some),
            Request::Add(producer, partition) => self.harness.add(producer, partition as i32, false).map(|_| None),
            Request::Write(producer, partition) => {
                match self.harness.add(producer, partition as i32, !self.bumps_epoch) {
                    Ok(at) => return self.held.push(Message::Verified { step, producer, partition, at }),
                    Err(error) => Err(error),
                }
            }
        };
        self.held.push(Message::DelayedResponse(step, reply));
    }

    fn hear(&mut self, reply: Result<Option<ProducerIdAndEpoch>, TransactionError>) {
        let (attempt, partition) = (self.attempts.last_mut().unwrap(), self.random.usize(..PARTITIONS));
        let write = |producer| {
            if self.bumps_epoch { Request::Write(producer, partition) } else { Request::Add(producer, partition) }
        };
        match (self.request, reply) {
            (_, Err(TransactionError::Concurrent)) => {}
            (Request::Init(_), Err(_)) => self.begin(Request::Init(None)),
            (Request::Add(producer, _) | Request::Write(producer, _) | Request::End(producer, _), Err(_)) => {
                self.begin(Request::Init(Some(producer)));
            }
            (Request::Add(producer, partition), Ok(_)) => self.ask(Request::Write(producer, partition)),
            (Request::Write(producer, _), Ok(_)) => {
                attempt.writes.push(self.step);
                attempt.asked =
                    self.random.choice([None, None, Some(TxnResult::Commit), Some(TxnResult::Abort)]).unwrap();
                let next = attempt.asked.map_or(write(producer), |outcome| Request::End(producer, outcome));
                self.ask(next);
            }
            (Request::Init(_) | Request::End(..), Ok(producer)) => {
                attempt.is_acknowledged = true;
                self.begin(write(producer.unwrap()));
            }
        }
    }

    fn begin(&mut self, request: Request) {
        self.attempts.push(Attempt::default());
        self.ask(request);
    }

    fn ask(&mut self, request: Request) {
        (self.step, self.request) = (self.step + 1, request);
    }
}

#[test]
fn every_transaction_ends_whole_and_as_its_producer_was_told() {
    let mut acknowledged = 0;
    for seed in 0..300 {
        let World { partitions, attempts, .. } = World::run(seed);
        assert!(partitions.iter().all(|log| log.open.is_empty()), "seed {seed}: a transaction hangs");
        let mut ended: BTreeMap<_, _> = partitions.into_iter().flat_map(|log| log.ended).collect();
        for Attempt { writes, asked, is_acknowledged } in attempts.iter().filter(|attempt| !attempt.writes.is_empty()) {
            let outcomes: Vec<_> = writes.iter().map(|step| ended.remove(step)).collect();
            let is_right = outcomes[0] == *asked || (outcomes[0] == Some(TxnResult::Abort) && !is_acknowledged);
            assert!(
                is_right && outcomes.iter().all(|one| *one == outcomes[0]),
                "seed {seed}: {asked:?} gave {outcomes:?}"
            );
            acknowledged += usize::from(*is_acknowledged);
        }
        assert!(ended.values().all(|one| *one == TxnResult::Abort), "seed {seed}: an unanswered write was committed");
    }
    assert!(acknowledged > 1000, "only {acknowledged} transactions ended");
}
