//! The handlers of requests from producers, partition leaders and operators. Any request may be a retry of one that
//! took effect.

use raftsman_ids::{ProducerId, Timestamp, TopicPartition, TxnResult};

use super::{Shard, State, Transaction, TransactionError, id_bytes, partition_bytes, records};
use crate::record::millis;
use crate::record::reader::fits_a_string;
use crate::{Now, ProducerIdAndEpoch, Response};

/// The most transactional ids in one shard. Only a client that makes up an id for each transaction reaches it.
const MAX_IDS: usize = 200_000;

type Result<T> = std::result::Result<T, TransactionError>;

/// InitProducerId.
#[derive(Clone, Copy, Debug)]
pub struct InitRequest<'a> {
    pub id: &'a str,
    pub timeout_ms: i32,
    /// The current id and epoch of a running producer that wants its epoch bumped (KIP-360). A new instance has none.
    pub producer: Option<ProducerIdAndEpoch>,
}

/// AddPartitionsToTxn or AddOffsetsToTxn.
#[derive(Clone, Copy, Debug)]
pub struct AddRequest<'a> {
    pub id: &'a str,
    pub producer: ProducerIdAndEpoch,
    pub partitions: &'a [TopicPartition],
    /// Whether to check that the partitions are already in the transaction, and add nothing.
    pub verify_only: bool,
}

/// EndTxn.
#[derive(Clone, Copy, Debug)]
pub struct EndRequest<'a> {
    pub id: &'a str,
    pub producer: ProducerIdAndEpoch,
    pub outcome: TxnResult,
    /// Whether the epoch is bumped at the end of each transaction, as it is from version 5 (KIP-890).
    pub bumps_epoch: bool,
}

impl Shard {
    /// Gives a producer its id and epoch. `spare` is an unused producer id. It is seldom needed, so the shell first
    /// tries without one.
    pub fn handle_init(
        &mut self,
        now: Now,
        request: &InitRequest,
        spare: Option<ProducerId>,
    ) -> Response<Result<ProducerIdAndEpoch>> {
        Response::once_committed(self.init(now.wall, request, spare))
    }

    /// Adds partitions to a transaction, or verifies that they are in it.
    ///
    /// The returned time is no earlier than the decision on any of the producer's earlier transactions, and earlier
    /// than the decision on this one. A partition leader uses it to tell whether this one has ended since.
    pub fn handle_add(&mut self, now: Now, request: &AddRequest) -> Response<Result<Timestamp>> {
        Response::once_committed(self.add(now.wall, request))
    }

    /// Commits or aborts a transaction. Returns the id and epoch for the producer's next one.
    pub fn handle_end(
        &mut self,
        now: Now,
        request: &EndRequest,
        spare: Option<ProducerId>,
    ) -> Response<Result<ProducerIdAndEpoch>> {
        let written = self.effects.records.len();
        let result = self.end(now.wall, request, spare);
        // Only a committed write proves that this shard still leads. A deposed one would answer for an earlier
        // transaction.
        let is_final = !matches!(result, Err(TransactionError::Concurrent | TransactionError::NeedsProducerId));
        if is_final && self.effects.records.len() == written && check_id(request.id).is_ok() {
            self.effects.records.push(records::encode(request.id, self.get(request.id)));
        }
        Response::once_committed(result)
    }

    /// Aborts a transaction for an operator, and fences its producer.
    pub fn handle_abort(&mut self, now: Now, id: &str) -> Response<Result<()>> {
        Response::once_committed(match self.get(id) {
            None => Err(TransactionError::NotFound),
            Some(open) if open.state == State::Ongoing => {
                self.write(id, Some(open.fenced(None, now.wall)));
                Ok(())
            }
            Some(ended) if ended.state.outcome() == Some(TxnResult::Abort) => Ok(()),
            Some(_) => Err(TransactionError::InvalidState),
        })
    }

    fn init(&mut self, now: Timestamp, request: &InitRequest, spare: Option<ProducerId>) -> Result<ProducerIdAndEpoch> {
        let &InitRequest { id, timeout_ms, producer: claimed } = request;
        check_id(id)?;
        let timeout = millis(timeout_ms).filter(|timeout| !timeout.is_zero() && *timeout <= self.config.max_timeout);
        let timeout = timeout.ok_or(TransactionError::InvalidTimeout)?;
        let known = self.get(id);
        if known.is_none() && (self.ids.len() >= MAX_IDS || !self.config.ids_budget.admits_growth_to(id_bytes(id))) {
            return Err(TransactionError::TooManyIds);
        }
        if let Some(known) = known {
            let is_repeat = claimed.is_some() && claimed == known.previous;
            if !is_repeat && claimed.is_some_and(|claimed| claimed != known.next_producer()) {
                return Err(TransactionError::Fenced);
            }
            match known.state {
                State::Empty if is_repeat => return Ok(known.producer),
                State::Empty | State::Complete(_) => {}
                State::Prepare(_) => return Err(TransactionError::Concurrent),
                State::Ongoing => {
                    self.write(id, Some(known.fenced(claimed, now)));
                    return Err(TransactionError::Concurrent);
                }
            }
        }
        let next = known.map(|known| known.producer.in_next_epoch()).filter(|next| next.is_usable());
        let producer = next.or(spare.map(ProducerIdAndEpoch::first)).ok_or(TransactionError::NeedsProducerId)?;
        let now = known.map_or(now, |known| known.updated.max(now));
        self.write(id, Some(Transaction::empty(producer, claimed, timeout, now)));
        Ok(producer)
    }

    fn add(&mut self, now: Timestamp, request: &AddRequest) -> Result<Timestamp> {
        let known = self.validate_producer(request.id, request.producer)?;
        let has_all = request.partitions.iter().all(|partition| known.partitions.contains(partition));
        match known.state {
            State::Prepare(_) => Err(TransactionError::Concurrent),
            State::Ongoing if has_all => Ok(known.updated),
            _ if request.verify_only => Err(TransactionError::NotInTransaction),
            _ => {
                let extended = known.extended(request.partitions, now);
                if records::size(&extended) > self.config.max_record_bytes {
                    return Err(TransactionError::TooLargeToStore);
                }
                if !self.config.partitions_budget.admits_growth_to(partition_bytes(&extended)) {
                    return Err(TransactionError::TooLargeToStore);
                }
                let updated = extended.updated;
                self.write(request.id, Some(extended));
                Ok(updated)
            }
        }
    }

    fn end(&mut self, now: Timestamp, request: &EndRequest, spare: Option<ProducerId>) -> Result<ProducerIdAndEpoch> {
        let &EndRequest { id, producer, outcome, bumps_epoch } = request;
        let repeated = self.get(id).filter(|known| bumps_epoch && known.previous == Some(producer));
        if let Some(known) = repeated.filter(|known| known.state.outcome().is_some()) {
            return self.end_again(request, known.clone(), spare);
        }
        let known = self.validate_producer(id, producer)?;
        let prepared = match (known.state, bumps_epoch) {
            (State::Ongoing, false) => known.prepared(outcome, now),
            (ended, false) if ended.outcome() == Some(outcome) => return Ok(producer),
            (_, false) => return Err(TransactionError::InvalidState),
            (State::Prepare(_), true) => return Err(TransactionError::Concurrent),
            (State::Empty | State::Complete(_), true) if outcome == TxnResult::Commit => {
                return Err(TransactionError::InvalidState);
            }
            // The epoch is bumped even with nothing to abort: a write that would begin the transaction may still be in
            // flight.
            (_, true) => {
                let mut bumped = known.bumped(outcome, Some(producer), now);
                if !bumped.producer.is_usable() {
                    bumped.next_id = Some(spare.ok_or(TransactionError::NeedsProducerId)?);
                }
                bumped
            }
        };
        let next_producer = prepared.next_producer();
        self.write(id, Some(prepared));
        Ok(next_producer)
    }

    /// Answers an EndTxn in the epoch of a transaction that is already decided, by an earlier EndTxn or by its timeout.
    /// No other instance has started, so the producer is not told that it is fenced.
    fn end_again(
        &mut self,
        request: &EndRequest,
        decided: Transaction,
        spare: Option<ProducerId>,
    ) -> Result<ProducerIdAndEpoch> {
        match decided.state {
            state if state.outcome() != Some(request.outcome) => Err(TransactionError::InvalidState),
            _ if decided.next_producer().is_usable() => Ok(decided.next_producer()),
            // The timeout took the last epoch. The markers need the old id, so a new one waits for them.
            State::Prepare(_) => Err(TransactionError::Concurrent),
            _ => {
                let producer = ProducerIdAndEpoch::first(spare.ok_or(TransactionError::NeedsProducerId)?);
                self.write(request.id, Some(Transaction { producer, ..decided }));
                Ok(producer)
            }
        }
    }

    fn validate_producer(&self, id: &str, producer: ProducerIdAndEpoch) -> Result<&Transaction> {
        check_id(id)?;
        let known = self.get(id).ok_or(TransactionError::UnknownProducer)?;
        if producer == known.next_producer() && producer.is_usable() {
            return Ok(known);
        }
        let mut producers = [known.producer, known.next_producer()].into_iter().chain(known.previous);
        let was_producer = producers.any(|one| one.id == producer.id);
        Err(if was_producer { TransactionError::Fenced } else { TransactionError::UnknownProducer })
    }
}

fn check_id(id: &str) -> Result<()> {
    if id.is_empty() || !fits_a_string(id) { Err(TransactionError::InvalidId) } else { Ok(()) }
}
