//! The token buckets of one broker, which the connections that share a quota all draw on.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_metadata::quota::{Binding, QuotaKind};
use raftsman_metadata::settings::{
    CONTROLLER_QUOTA_WINDOW_NUM, CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS, Layers, QUOTA_WINDOW_NUM,
    QUOTA_WINDOW_SIZE_SECONDS,
};

use super::token_bucket::{Limit, TokenBucket};

/// The most buckets in a table, in about 10 MB. Beyond that, a connection gets one of its own.
const MAX_ACCOUNTS: usize = 100_000;
/// A full table is searched for room no more often than this.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Account = Arc<Mutex<TokenBucket>>;

pub(crate) struct Accounts {
    /// Users, addresses and client ids each have a table, so that a flood of one kind crowds out no other.
    users: Mutex<Table>,
    addresses: Mutex<Table>,
    client_ids: Mutex<Table>,
    /// Owners are known only by a keyed hash, so that a long client id takes no more room than a short one.
    hasher: RandomState,
    pub(super) window: Duration,
    burst: Duration,
    mutation_burst: Duration,
}

#[derive(Default)]
struct Table {
    accounts: HashMap<u64, Account>,
    swept_at: Option<Instant>,
}

impl Accounts {
    pub(crate) fn new(settings: Layers<'_>) -> Self {
        let seconds = |setting| Duration::from_secs(settings.number(setting));
        let (window, windows) = (seconds(QUOTA_WINDOW_SIZE_SECONDS), settings.number(QUOTA_WINDOW_NUM) as u32);
        let mutation_windows = settings.number(CONTROLLER_QUOTA_WINDOW_NUM) as u32;
        Self {
            users: Mutex::default(),
            addresses: Mutex::default(),
            client_ids: Mutex::default(),
            hasher: RandomState::new(),
            window,
            // Kafka measures a rate over all of its windows but the one that has just begun.
            burst: window * (windows - 1).max(1),
            mutation_burst: seconds(CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS) * mutation_windows,
        }
    }

    pub(super) fn of_client(&self, kind: QuotaKind, binding: Binding<'_>, now: Instant) -> Account {
        let burst = if kind == QuotaKind::ControllerMutationRate { self.mutation_burst } else { self.burst };
        let table = if binding.client_id.is_some() { &self.client_ids } else { &self.users };
        self.find(table, (kind, binding.user, binding.client_id), Limit { rate: binding.rate, burst }, now)
    }

    /// Counts a new connection from an address, or says how long it is until the address may open one.
    pub(crate) fn admit(&self, address: IpAddr, rate: f64, now: Instant) -> Result<(), Duration> {
        self.find(&self.addresses, address.to_canonical(), Limit { rate, burst: self.burst }, now)
            .lock()
            .try_take(1.0, now)
    }

    fn find(&self, table: &Mutex<Table>, owner: impl Hash, limit: Limit, now: Instant) -> Account {
        let (key, mut table) = (self.hasher.hash_one(owner), table.lock());
        if let Some(account) = table.accounts.get(&key) {
            account.lock().set_limit(limit, now);
            return account.clone();
        }
        if table.accounts.len() >= MAX_ACCOUNTS && table.swept_at.is_none_or(|at| at + SWEEP_PAUSE <= now) {
            table.sweep(now);
        }
        let account = Account::new(TokenBucket::full(limit, now).into());
        if table.accounts.len() < MAX_ACCOUNTS {
            table.accounts.insert(key, account.clone());
        }
        account
    }

    /// Forgets the buckets that are full, and that no connection holds.
    pub(crate) fn sweep(&self, now: Instant) {
        [&self.users, &self.addresses, &self.client_ids].into_iter().for_each(|table| table.lock().sweep(now));
    }
}

impl Table {
    fn sweep(&mut self, now: Instant) {
        self.accounts.retain(|_, account| Arc::strong_count(account) > 1 || !account.lock().is_full(now));
        self.accounts.shrink_to(2 * self.accounts.len());
        self.swept_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::settings::Configs;

    use super::*;

    #[test]
    fn a_debt_outlasts_its_connection_and_a_flood_of_ids_which_stays_bounded() {
        let (accounts, now) = (Accounts::new(Layers::new(&Configs::new())), Instant::now());
        let take = |id: &str, cost, now| {
            let binding = Binding { rate: 1.0, user: None, client_id: Some(id) };
            accounts.of_client(QuotaKind::ProducerByteRate, binding, now).lock().take(cost, now).as_secs()
        };
        assert_eq!(take("noisy", 110.0, now), 100);
        (0..MAX_ACCOUNTS + 10).for_each(|id| assert_eq!(take(&id.to_string(), 11.0, now), 1));
        assert_eq!(accounts.client_ids.lock().accounts.len(), MAX_ACCOUNTS);
        let of_user = || {
            accounts.of_client(
                QuotaKind::ProducerByteRate,
                Binding { rate: 1.0, user: Some("ann"), client_id: None },
                now,
            )
        };
        assert!(Arc::ptr_eq(&of_user(), &of_user()));

        let later = now + Duration::from_secs(60);
        accounts.sweep(later);
        assert_eq!(accounts.client_ids.lock().accounts.len(), 1);
        assert_eq!(take("noisy", 0.0, later), 40);
    }
}
