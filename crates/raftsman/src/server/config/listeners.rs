//! Where a node listens, and what it tells others to connect to.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use raftsman_metadata::settings::{ADVERTISED_LISTENERS, CONTROLLER_LISTENER_NAMES, LISTENERS};
use raftsman_metadata::{Address, Listener};

use super::sources::Sources;
use super::syntax::{self, DEFAULT_LISTENER, is_wildcard};
use crate::server::Args;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_CLIENT_PORT: u16 = 9092;
const DEFAULT_PEER_PORT: u16 = 9192;

pub(super) struct Listeners {
    pub(super) clients: Vec<Endpoint>,
    pub(super) peer: Endpoint,
}

pub(super) struct Endpoint {
    pub(super) name: String,
    pub(super) bound: Address,
    pub(super) advertised: Address,
}

impl Listeners {
    /// `as_voter` is this node's entry among the voters. A node that is no broker has no client listeners.
    pub(super) fn resolve(
        args: &Args,
        sources: &Sources,
        is_broker: bool,
        as_voter: Option<&Address>,
        host_name: &str,
    ) -> anyhow::Result<Self> {
        let peer_names = sources.list(CONTROLLER_LISTENER_NAMES, |name| Ok(name.to_ascii_uppercase()))?;
        let [peer_name] = peer_names.as_slice() else {
            return Err(sources.invalid(CONTROLLER_LISTENER_NAMES, "expected one name: a node has one peer listener"));
        };
        let given = |setting, client_flags: &[Listener], peer_flag: &Option<Address>| {
            let listed = sources.list(setting, syntax::listener)?;
            ensure_distinct(&listed).map_err(|error| sources.invalid(setting, &error.to_string()))?;
            let (mut peer, clients): (Vec<_>, _) = listed.into_iter().partition(|one| one.name == *peer_name);
            let peer = sources.flag(setting, peer_flag.clone()).or(peer.pop().map(|peer| peer.address));
            let clients = sources.flags_or(setting, client_flags.to_vec(), clients);
            ensure_distinct(&clients)?;
            ensure!(clients.iter().all(|one| one.name != *peer_name), "{peer_name} is the peer listener's name");
            Ok((if is_broker { clients } else { Vec::new() }, peer))
        };
        let (mut listen, peer_listen) = given(LISTENERS, &args.listen, &args.peer_listen)?;
        let (advertise, peer_advertise) = given(ADVERTISED_LISTENERS, &args.advertise, &args.peer_advertise)?;

        if is_broker && listen.is_empty() {
            let address = Address { host: DEFAULT_HOST.into(), port: DEFAULT_CLIENT_PORT };
            listen.push(Listener { name: DEFAULT_LISTENER.into(), address });
        }
        if let Some(stray) = advertise.iter().find(|told| listen.iter().all(|one| one.name != told.name)) {
            bail!("{name} is advertised, and no listener has that name; add --listen {name}://…", name = stray.name);
        }
        // In Kafka a broker's followers connect where its clients do, so its file gives no other address.
        let peer_listen = peer_listen.or(as_voter.cloned()).unwrap_or_else(|| Address {
            host: listen.first().map_or(DEFAULT_HOST, |first| &first.address.host).to_owned(),
            port: DEFAULT_PEER_PORT,
        });
        let peer = Endpoint::new(peer_name.clone(), peer_listen, peer_advertise.as_ref().or(as_voter), host_name)?;
        let clients = listen.into_iter().map(|Listener { name, address }| {
            let advertised = advertise.iter().find(|told| told.name == name).map(|told| &told.address);
            Endpoint::new(name, address, advertised, host_name)
        });
        Ok(Self { clients: clients.collect::<anyhow::Result<_>>()?, peer })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Endpoint> {
        self.clients.iter().chain([&self.peer])
    }
}

impl Endpoint {
    fn new(name: String, bound: Address, advertised: Option<&Address>, host_name: &str) -> anyhow::Result<Self> {
        if let Some(told) = advertised.filter(|told| is_wildcard(told) && !told.host.is_empty()) {
            bail!("listener {name} cannot be advertised as {told}: give an address that others can connect to");
        }
        let mut advertised = advertised.unwrap_or(&bound).clone();
        if is_wildcard(&advertised) {
            let Ok(named) = syntax::destination(&format!("{host_name}:{}", advertised.port)) else {
                bail!("listener {name} needs an advertised address, since {host_name:?} is no valid host name");
            };
            advertised = named;
        }
        Ok(Self { name, bound, advertised })
    }

    pub(super) fn as_bound(&self) -> Listener {
        Listener { name: self.name.clone(), address: self.bound.clone() }
    }

    pub(super) fn as_advertised(&self) -> Listener {
        Listener { name: self.name.clone(), address: self.advertised.clone() }
    }
}

fn ensure_distinct(listeners: &[Listener]) -> anyhow::Result<()> {
    let mut seen = HashSet::new();
    match listeners.iter().find(|listener| !seen.insert(&listener.name)) {
        Some(twice) => bail!("two listeners are named {}; give each its own, as NAME://host:port", twice.name),
        None => Ok(()),
    }
}
