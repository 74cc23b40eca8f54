//! Holding clients to their quotas.
//!
//! A request is served and then paid for. If that leaves a bucket in debt, the response says how long the debt will last,
//! and the connection is not read for that long (KIP-219). Replication has connections of its own, and never comes here.

mod accounts;
mod stopwatch;
mod token_bucket;

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use raftsman_host::time;
use raftsman_metadata::quota::{QuotaKind, Quotas};

use accounts::Account;
pub(crate) use accounts::Accounts;
pub(crate) use stopwatch::Stopwatch;

/// A fetch may run this far into debt. With less, a throttled consumer would get one batch for each round trip.
const FETCH_CREDIT: Duration = Duration::from_millis(100);
/// With more debt than this there is no credit, since all the consumers that share the quota wait for all of it.
const MAX_FETCH_DEBT: Duration = Duration::from_secs(1);
/// Up to this debt in bytes, a new connection is served before it waits, as in Kafka.
const MAX_OVERDRAFT: f64 = (16 << 20) as f64;

/// The quotas that bind one connection, and the delay that its current request has earned.
pub(crate) struct ClientQuotas {
    accounts: Arc<Accounts>,
    /// The cluster's quotas, as they were when the accounts below were found.
    found_in: Quotas,
    produced: Option<Account>,
    fetched: Option<Account>,
    thread_time: Option<Account>,
    mutations: Option<Account>,
    pub(crate) stopwatch: Stopwatch,
    throttle_ms: AtomicI32,
}

/// How much a consumer under a quota may be sent now.
pub(crate) struct FetchAllowance {
    pub(crate) bytes: i32,
    pub(crate) is_in_debt: bool,
}

impl ClientQuotas {
    pub(crate) fn new(accounts: Arc<Accounts>) -> Self {
        Self {
            accounts,
            found_in: Quotas::default(),
            produced: None,
            fetched: None,
            thread_time: None,
            mutations: None,
            stopwatch: Stopwatch::default(),
            throttle_ms: AtomicI32::new(0),
        }
    }

    pub(crate) fn is_up_to_date(&self, quotas: &Quotas) -> bool {
        self.found_in.is_shared_with(quotas)
    }

    /// Finds the quotas of a client.
    pub(crate) fn bind(&mut self, quotas: &Quotas, user: &str, client_id: &str) {
        let find = |kind| Some(self.accounts.of_client(&quotas.binding(kind, user, client_id)?, time::now()));
        self.produced = find(QuotaKind::ProducerByteRate);
        self.fetched = find(QuotaKind::ConsumerByteRate);
        self.thread_time = find(QuotaKind::RequestPercentage);
        self.mutations = find(QuotaKind::ControllerMutationRate);
        self.stopwatch.turn(self.thread_time.is_some());
        self.found_in = quotas.clone();
    }

    /// Pays for the work that earlier requests took. As in Kafka, this delays a request by one window at most, so that a
    /// group's member keeps its session.
    pub(crate) fn pay_for_time(&self) {
        let Some(mut bucket) = self.thread_time.as_ref().map(|account| account.lock()) else { return };
        let delay = bucket.take(100.0 * self.stopwatch.lap().as_secs_f64(), time::now());
        bucket.cap_debt();
        self.delay(delay.min(self.accounts.window));
    }

    pub(crate) fn pay_for_produce(&self, bytes: usize) {
        self.pay(&self.produced, bytes);
    }

    pub(crate) fn pay_for_fetch(&self, bytes: usize) {
        self.pay(&self.fetched, bytes);
    }

    /// Takes a response's records on credit, so that it is the next fetch which earns the delay.
    pub(crate) fn owe_for_fetch(&self, bytes: usize) {
        self.fetched.iter().for_each(|account| _ = account.lock().take(bytes as f64, time::now()));
    }

    pub(crate) fn pay_for_mutations(&self, partitions: usize) {
        self.pay(&self.mutations, partitions);
    }

    /// Takes a request's partitions on credit. It is the next request that is refused (KIP-599), so this earns no delay.
    pub(crate) fn owe_for_mutations(&self, partitions: usize) {
        self.mutations.iter().for_each(|account| _ = account.lock().take(partitions as f64, time::now()));
    }

    /// Whether the client is over its rate of mutations. If so, the request earns the delay.
    pub(crate) fn refuses_mutations(&self) -> bool {
        !self.pay(&self.mutations, 0).is_zero()
    }

    /// Whether the client's debt for Produce, or for Fetch, is too deep to add to. If so, the request earns the delay.
    pub(crate) fn is_overdrawn(&self, api: ApiKey) -> bool {
        let account = if api == ApiKey::Produce { &self.produced } else { &self.fetched };
        let is_deep = account.as_ref().is_some_and(|account| account.lock().tokens(time::now()) < -MAX_OVERDRAFT);
        is_deep && !self.pay(account, 0).is_zero()
    }

    pub(crate) fn fetch_allowance(&self) -> Option<FetchAllowance> {
        let mut bucket = self.fetched.as_ref()?.lock();
        let (tokens, rate) = (bucket.tokens(time::now()), bucket.rate());
        let credit = if -tokens < rate * MAX_FETCH_DEBT.as_secs_f64() { FETCH_CREDIT } else { Duration::ZERO };
        let bytes = (tokens.max(0.0) + rate * credit.as_secs_f64()) as i32;
        Some(FetchAllowance { bytes: bytes.max(1), is_in_debt: tokens < 0.0 })
    }

    /// The longest that any of the client's debts will last.
    pub(crate) fn longest_debt(&self) -> Duration {
        let accounts = [&self.produced, &self.fetched, &self.thread_time, &self.mutations].into_iter().flatten();
        accounts.map(|account| account.lock().take(0.0, time::now())).max().unwrap_or_default()
    }

    /// The current request's delay so far, for its response.
    pub(crate) fn throttle_time_ms(&self) -> i32 {
        self.throttle_ms.load(Relaxed)
    }

    /// Ends the current request, and returns its delay if it has earned one.
    pub(crate) fn take_delay(&mut self) -> Option<Duration> {
        let millis = std::mem::take(self.throttle_ms.get_mut());
        (millis > 0).then(|| Duration::from_millis(millis.unsigned_abs().into()))
    }

    fn pay(&self, account: &Option<Account>, cost: usize) -> Duration {
        let Some(account) = account else { return Duration::ZERO };
        let delay = account.lock().take(cost as f64, time::now());
        self.delay(delay);
        delay
    }

    fn delay(&self, delay: Duration) {
        self.throttle_ms.fetch_max(delay.as_micros().div_ceil(1000) as i32, Relaxed);
    }
}
