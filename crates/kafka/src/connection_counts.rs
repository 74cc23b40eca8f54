//! Counting clients' connections against `max.connections` and `max.connections.per.ip`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use raftsman_broker::descriptor_share;
use raftsman_metadata::settings::{
    Layers, MAX_CONNECTIONS, MAX_CONNECTIONS_PER_IP, MAX_CONNECTIONS_PER_IP_OVERRIDES, address_limit,
};

#[derive(Default)]
pub(crate) struct ConnectionCounts(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// One connection's place in the counts, until it is dropped.
pub(crate) struct Counted(Arc<ConnectionCounts>, IpAddr);

impl ConnectionCounts {
    /// Counts a new connection, or says which limit it would pass. A lower limit closes none that is open.
    pub(crate) fn admit(self: &Arc<Self>, address: IpAddr, settings: Layers<'_>) -> Result<Counted, String> {
        let (address, limit) = (address.to_canonical(), settings.size(MAX_CONNECTIONS).min(descriptor_share()));
        let mut overrides = settings.text(MAX_CONNECTIONS_PER_IP_OVERRIDES).split(',').filter_map(address_limit);
        let own = overrides.find(|(named, _)| *named == address).map(|(_, limit)| limit);
        let own = own.unwrap_or_else(|| settings.size(MAX_CONNECTIONS_PER_IP));
        let mut counts = self.0.lock();
        if counts.total >= limit {
            return Err(format!("{limit} are open, which is all that max.connections and the open-file limit allow"));
        }
        if counts.by_address.get(&address).copied().unwrap_or(0) >= own {
            return Err(format!("{address} has {own} open, which is all that max.connections.per.ip allows"));
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Counted(self.clone(), address))
    }

    pub(crate) fn total(&self) -> usize {
        self.0.lock().total
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        counts.total -= 1;
        if let Some(left) = counts.by_address.remove(&self.1).map(|open| open - 1).filter(|left| *left > 0) {
            counts.by_address.insert(self.1, left);
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::settings::Scope;

    use super::*;

    #[test]
    fn an_address_has_its_own_limit_within_the_brokers() {
        let given = [
            ("max.connections", "3"),
            ("max.connections.per.ip", "1"),
            ("max.connections.per.ip.overrides", "[::1]:5"),
        ];
        let (configs, counts) = (Scope::Startup.validate(given).unwrap().configs, Arc::<ConnectionCounts>::default());
        let admit = |address: &str| counts.admit(address.parse().unwrap(), Layers::new(&configs));
        let first = admit("127.0.0.1").unwrap();
        assert!(admit("::ffff:127.0.0.1").err().unwrap().contains("max.connections.per.ip"));
        let _held = [admit("::1").unwrap(), admit("::1").unwrap()];
        assert!(admit("::1").err().unwrap().starts_with("3 are open"));
        drop(first);
        assert!(admit("127.0.0.1").is_ok());
    }
}
