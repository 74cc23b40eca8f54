//! A pipeline that turns orders into transfers between the partitions of `accounts`, one to a transaction.
//!
//! It makes single requests, since librdkafka's pauses would leave most of a backup's cuts between two transactions.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use kafka_protocol::messages::InitProducerIdRequest;
use kafka_protocol::protocol::Request;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, batch, text};
use raftsman_tests::{Client, TxnProducer, entries, until};

use crate::transactions::OLD_PRODUCE;

pub(super) const ACCOUNTS: i32 = 3;
/// The first versions with which a transaction's partitions and groups need not be added first.
const PRODUCE: i16 = OLD_PRODUCE + 1;
const TXN_VERSION: i16 = 5;

/// It reads the partition of `orders` with its number. A posting is `worker order amount`.
pub(super) struct Worker {
    number: i32,
    brokers: Vec<SocketAddr>,
    /// The producer and the offset of its next order, unless it has to start again.
    session: Option<(TxnProducer, i64)>,
    attempts: u32,
}

impl Worker {
    pub(super) fn new(number: i32, brokers: Vec<SocketAddr>) -> Self {
        Self { number, brokers, session: None, attempts: 0 }
    }

    /// Commits one transfer. After any error it starts again from its group's offset, as an application would.
    pub(super) fn transfer(&mut self) {
        until("a transfer is committed", || {
            loop {
                let (mut producer, order) = self.session.take().map_or_else(|| self.start(), Ok)?;
                self.attempts += 1;
                let commits = self.attempts % 4 != 1;
                self.transact(&mut producer, order, commits)?;
                self.session = Some((producer, order + i64::from(commits)));
                if commits {
                    return Ok(());
                }
            }
        });
    }

    /// The group's offset, unless a transaction may yet change it.
    pub(super) fn position(&self) -> anyhow::Result<i64> {
        let request = requests::offset_fetch(&self.name()).with_require_stable(true);
        let reply = self.ask(7, &request, |reply| reply.error_code)?;
        let Some(topic) = reply.topics.first() else { return Ok(0) };
        ensure!(topic.partitions[0].error_code == 0, "the offset is not stable");
        Ok(topic.partitions[0].committed_offset.max(0))
    }

    fn name(&self) -> String {
        format!("worker-{}", self.number)
    }

    fn start(&self) -> anyhow::Result<(TxnProducer, i64)> {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(&self.name())));
        let granted = self.ask(TXN_VERSION, &request.with_transaction_timeout_ms(900_000), |reply| reply.error_code)?;
        let producer = TxnProducer { id: self.name(), producer_id: granted.producer_id, epoch: granted.producer_epoch };
        Ok((producer, self.position()?))
    }

    fn transact(&self, producer: &mut TxnProducer, order: i64, commits: bool) -> anyhow::Result<()> {
        let amount = self.read_order(order)?;
        for (account, amount) in [(order, -amount), (order + 1, amount)] {
            let mut posting = producer.produce("accounts", 0, &format!("{} {order} {amount}", self.number));
            posting.topic_data[0].partition_data[0].index = account as i32 % ACCOUNTS;
            self.ask(PRODUCE, &posting, |reply| reply.responses[0].partition_responses[0].error_code)?;
        }
        let mut offset = producer.commit_offset(&self.name(), "orders", order + 1);
        offset.topics[0].partitions[0].partition_index = self.number;
        self.ask(TXN_VERSION, &offset, |reply| reply.topics[0].partitions[0].error_code)?;
        producer.epoch = self.ask(TXN_VERSION, &producer.end(commits), |reply| reply.error_code)?.producer_epoch;
        Ok(())
    }

    /// An order's amount. The order is placed only now, so that the group is always at the end of its partition.
    fn read_order(&self, offset: i64) -> anyhow::Result<i64> {
        let fetch = requests::fetch("orders", &[(self.number, offset)]);
        loop {
            let fetched = self.ask(FETCH_BY_NAME, &fetch, |reply| reply.responses[0].partitions[0].error_code)?;
            let records = fetched.responses[0].partitions[0].records.clone().unwrap_or_default();
            if let Some(order) = entries(&records).into_iter().find(|order| order.offset == offset) {
                return Ok(order.value.parse()?);
            }
            let order = requests::produce_to("orders", self.number, batch(fastrand::u8(1..).to_string()), ALL);
            self.ask(PRODUCE, &order, |reply| reply.responses[0].partition_responses[0].error_code)?;
        }
    }

    /// Asks each broker in turn, and returns the first reply that has no error.
    fn ask<R: Request>(
        &self,
        version: i16,
        request: &R,
        error: impl Fn(&R::Response) -> i16,
    ) -> anyhow::Result<R::Response> {
        let (call, mut errors) = (|broker| Client::try_connect(broker)?.try_call_at(version, request), Vec::new());
        let mut replies = self.brokers.iter().filter_map(|broker| call(*broker).ok());
        let found = replies.by_ref().inspect(|reply| errors.push(error(reply))).find(|reply| error(reply) == 0);
        found.with_context(|| format!("API {} is answered with errors {errors:?}", R::KEY))
    }
}
