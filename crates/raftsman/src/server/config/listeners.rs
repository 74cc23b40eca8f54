//! Where a node listens, and what it tells others to connect to.

mod container;

use std::collections::HashSet;

use anyhow::{bail, ensure};
use raftsman_metadata::settings::{
    ADVERTISED_LISTENERS, CONTROLLER_LISTENER_NAMES, INTER_BROKER_LISTENER_NAME, LISTENERS, Layers,
    SECURITY_INTER_BROKER_PROTOCOL, Setting,
};
use raftsman_metadata::{Address, Listener, Roles};

use super::sources::Sources;
use super::syntax::{self, DEFAULT_LISTENER, is_wildcard};
use crate::server::Args;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_CLIENT_PORT: u16 = 9092;
const DEFAULT_PEER_PORT: u16 = 9192;

pub(super) struct Listeners {
    pub(super) clients: Vec<Endpoint>,
    pub(super) peer: Endpoint,
    /// The names of the client listeners that were given, which a node that is no broker does not open.
    pub(super) given_names: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Hosts<'a> {
    /// What a listener on every interface advertises.
    pub(super) name: &'a str,
    /// Where the image has a node listen unless it is told otherwise.
    pub(super) default: Option<&'a str>,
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
        roles: Roles,
        as_voter: Option<&Address>,
        hosts: Hosts<'_>,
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
            Ok((clients, peer))
        };
        let (mut listen, peer_listen) = given(LISTENERS, &args.listen, &args.peer_listen)?;
        let (mut advertise, peer_advertise) = given(ADVERTISED_LISTENERS, &args.advertise, &args.peer_advertise)?;

        let given_names = Vec::from_iter(listen.iter().map(|one| one.name.clone()));
        if !roles.broker {
            (listen, advertise) = Default::default();
        } else if listen.is_empty() {
            let address = Address { host: hosts.default.unwrap_or(DEFAULT_HOST).into(), port: DEFAULT_CLIENT_PORT };
            listen.push(Listener { name: DEFAULT_LISTENER.into(), address });
        }
        if let Some(stray) = advertise.iter().find(|told| listen.iter().all(|one| one.name != told.name)) {
            bail!("{name} is advertised, and no listener has that name; add --listen {name}://…", name = stray.name);
        }
        let peer_listen = peer_listen.unwrap_or_else(|| default_peer_address(&listen, as_voter, hosts, sources));
        // Other brokers are known to reach the inter-broker listener's host, and may not know this machine's name.
        let inter_broker = inter_broker_listener(&advertise, sources)
            .filter(|_| !roles.controller && is_wildcard(&peer_listen))
            .map(|told| Address { host: told.address.host.clone(), port: peer_listen.port });
        let peer_advertise = peer_advertise.as_ref().or(as_voter).or(inter_broker.as_ref());
        let peer = Endpoint::new(peer_name.clone(), peer_listen, peer_advertise, hosts.name)?;
        let for_clients = if hosts.default.is_some() { container::host_for_clients(hosts.name) } else { hosts.name };
        let clients = listen.into_iter().map(|Listener { name, address }| {
            let advertised = advertise.iter().find(|told| told.name == name).map(|told| &told.address);
            Endpoint::new(name, address, advertised, for_clients)
        });
        Ok(Self { clients: clients.collect::<anyhow::Result<_>>()?, peer, given_names })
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

fn default_peer_address(
    clients: &[Listener],
    as_voter: Option<&Address>,
    hosts: Hosts<'_>,
    sources: &Sources,
) -> Address {
    let inter_broker =
        clients.iter().find(|one| one.name.eq_ignore_ascii_case(sources.text(INTER_BROKER_LISTENER_NAME)));
    let host = match (as_voter, inter_broker, hosts.default) {
        (Some(address), _, None) => return address.clone(),
        // Replication stays on the network that Kafka's file keeps it to.
        (None, Some(listener), _) => &listener.address.host,
        (_, _, Some(host)) => host,
        (None, None, None) => clients.first().map_or(DEFAULT_HOST, |first| &first.address.host),
    };
    Address { host: host.to_owned(), port: DEFAULT_PEER_PORT }
}

/// The one that the settings choose, by its name or else by its protocol.
fn inter_broker_listener<'a>(listeners: &'a [Listener], sources: &Sources) -> Option<&'a Listener> {
    let is_given = |setting: &&Setting| Layers::new(&sources.settings).is_set(setting);
    let setting = [INTER_BROKER_LISTENER_NAME, SECURITY_INTER_BROKER_PROTOCOL].into_iter().find(is_given)?;
    listeners.iter().find(|one| one.name.eq_ignore_ascii_case(sources.text(setting)))
}

fn ensure_distinct(listeners: &[Listener]) -> anyhow::Result<()> {
    let mut seen = HashSet::new();
    match listeners.iter().find(|listener| !seen.insert(&listener.name)) {
        Some(twice) => bail!("two listeners are named {}; give each its own, as NAME://host:port", twice.name),
        None => Ok(()),
    }
}
