//! The token buckets of one broker, which the connections that share a quota all draw on.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use raftsman_metadata::quota::{Binding, Quota, QuotaKind};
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
    hasher: RandomState,
    pub(super) window: Duration,
    burst: Duration,
    mutation_burst: Duration,
}

#[derive(Default)]
struct Table {
    accounts: HashMap<Key, Account>,
    swept_at: Option<Instant>,
}

/// Keyed hashes, so that a long client id takes no more room than a short one.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    quota: u64,
    owner: u64,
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

    pub(super) fn of_client(&self, Binding { quota, user, client_id }: &Binding<'_>, now: Instant) -> Account {
        let table = if client_id.is_some() { &self.client_ids } else { &self.users };
        self.find(table, quota, (user, client_id), now)
    }

    /// Counts a new connection from an address, or says how long it is until the address may open one.
    pub(crate) fn admit(&self, address: IpAddr, quota: &Quota, now: Instant) -> Result<(), Duration> {
        self.find(&self.addresses, quota, address.to_canonical(), now).lock().try_take(1.0, now)
    }

    fn find(&self, table: &Mutex<Table>, quota: &Quota, owner: impl Hash, now: Instant) -> Account {
        let (key, mut table) = (Key { quota: self.hash(quota), owner: self.hasher.hash_one(owner) }, table.lock());
        if let Some(account) = table.accounts.get(&key) {
            return account.clone();
        }
        if table.accounts.len() >= MAX_ACCOUNTS && table.swept_at.is_none_or(|at| at + SWEEP_PAUSE <= now) {
            table.sweep(now);
        }
        let burst = if quota.kind == QuotaKind::ControllerMutationRate { self.mutation_burst } else { self.burst };
        let account = Account::new(TokenBucket::full(Limit { rate: quota.rate, burst }, now).into());
        if table.accounts.len() < MAX_ACCOUNTS {
            table.accounts.insert(key, account.clone());
        }
        account
    }

    /// Forgets the buckets that are full, and that no connection holds.
    pub(crate) fn sweep(&self, now: Instant) {
        self.tables().for_each(|mut table| table.sweep(now));
    }

    /// Forgets the debts to quotas that have ended, so that one which is set again starts afresh.
    pub(crate) fn close(&self, ended: &[Quota]) {
        let ended = HashSet::<u64>::from_iter(ended.iter().map(|quota| self.hash(quota)));
        self.tables().for_each(|mut table| table.accounts.retain(|key, _| !ended.contains(&key.quota)));
    }

    fn hash(&self, Quota { entity, kind, rate }: &Quota) -> u64 {
        self.hasher.hash_one((entity, kind, rate.to_bits()))
    }

    fn tables(&self) -> impl Iterator<Item = MutexGuard<'_, Table>> {
        [&self.users, &self.addresses, &self.client_ids].into_iter().map(Mutex::lock)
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
    fn a_debt_outlasts_its_connection_and_a_bounded_flood_of_ids_but_not_its_quota() {
        let (accounts, now) = (Accounts::new(Layers::new(&Configs::new())), Instant::now());
        let quota = Quota { entity: Default::default(), kind: QuotaKind::ProducerByteRate, rate: 1.0 };
        let account = |user, client_id: Option<&str>, now| {
            accounts.of_client(&Binding { quota: quota.clone(), user, client_id }, now)
        };
        let take = |id: &str, cost, now| account(None, Some(id), now).lock().take(cost, now).as_secs();
        assert_eq!(take("noisy", 110.0, now), 100);
        (0..MAX_ACCOUNTS + 10).for_each(|id| assert_eq!(take(&id.to_string(), 11.0, now), 1));
        assert_eq!(accounts.client_ids.lock().accounts.len(), MAX_ACCOUNTS);
        let of_user = || account(Some("ann"), None, now);
        assert!(Arc::ptr_eq(&of_user(), &of_user()));

        let later = now + Duration::from_secs(60);
        accounts.sweep(later);
        assert_eq!(accounts.client_ids.lock().accounts.len(), 1);
        assert_eq!(take("noisy", 0.0, later), 40);
        accounts.close(std::slice::from_ref(&quota));
        assert_eq!(take("noisy", 0.0, later), 0);
    }
}
