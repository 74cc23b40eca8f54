//! Each listener's security protocol.

use std::collections::{BTreeSet, HashMap};

use anyhow::ensure;
use raftsman_metadata::Address;
use raftsman_metadata::settings::{AUTHORIZER_CLASS_NAME, LISTENER_PREFIX, LISTENER_SECURITY_PROTOCOL_MAP};
use raftsman_node::{ListenerConfig, ListenerConfigs};
use raftsman_security::SecurityProtocol;

use super::listeners::{Endpoint, Listeners};
use super::sources::Sources;
use super::syntax;

/// What the admin port is called in settings that are about one listener.
const ADMIN_LISTENER: &str = "ADMIN";

/// `listener.security.protocol.map`.
struct ProtocolMap(HashMap<String, SecurityProtocol>);

pub(super) fn resolve(listeners: &Listeners, admin: Address, sources: &Sources) -> anyhow::Result<ListenerConfigs> {
    ensure!(listeners.all().all(|one| one.name != ADMIN_LISTENER), "{ADMIN_LISTENER} is the admin port's name");
    let map =
        ProtocolMap(sources.list(LISTENER_SECURITY_PROTOCOL_MAP, syntax::protocol_mapping)?.into_iter().collect());
    let secured = map.secured(listeners);
    let config = |Endpoint { name, bound, .. }: &Endpoint| ListenerConfig {
        name: name.clone(),
        address: bound.clone(),
        protocol: map.get(name).unwrap_or_default(),
    };
    let (clients, peer) = (Vec::from_iter(listeners.clients.iter().map(config)), config(&listeners.peer));
    let protocol = map.get(ADMIN_LISTENER).unwrap_or_else(|| match (clients.as_slice(), peer.protocol.has_tls()) {
        ([], true) => SecurityProtocol::SaslSsl,
        ([], false) if !secured.is_empty() => SecurityProtocol::SaslPlaintext,
        _ => as_strict_as(&clients),
    });
    let admin = ListenerConfig { name: ADMIN_LISTENER.into(), address: admin, protocol };
    let configs = ListenerConfigs { clients, peer, admin, admin_is_mapped: map.0.contains_key(ADMIN_LISTENER) };
    if let Some(cause) = open_by_omission(&configs, listeners, &map, sources) {
        return Err(sources.invalid(LISTENER_SECURITY_PROTOCOL_MAP, &cause));
    }
    ensure_settings_name_listeners(&configs, sources, &map.0)?;
    Ok(configs)
}

/// Where anything is secured, a listener is open only if the user says so, and not by a slip or a default.
fn open_by_omission(
    configs: &ListenerConfigs,
    listeners: &Listeners,
    map: &ProtocolMap,
    sources: &Sources,
) -> Option<String> {
    let (ListenerConfigs { clients, peer, .. }, secured) = (configs, map.secured(listeners));
    let unmapped = clients.iter().chain([peer]).find(|config| map.get(&config.name).is_none());
    if let Some(ListenerConfig { name, .. }) = unmapped.filter(|_| !secured.is_empty()) {
        return Some(format!("other listeners are secured, so say what {name} speaks, even as {name}:PLAINTEXT"));
    }
    let has_acls = !sources.text(AUTHORIZER_CLASS_NAME).is_empty();
    if has_acls && map.get(&peer.name).is_none() && !peer.address.is_loopback() {
        let name = &peer.name;
        return Some(format!("ACLs do not guard the peer listener, so give {name}:SSL, or else {name}:PLAINTEXT"));
    }
    let has_open_default =
        listeners.given_names.is_empty() && clients.iter().any(|config| config.protocol == SecurityProtocol::Plaintext);
    let unused = secured.into_iter().find(|name| has_open_default && *name != peer.name)?;
    Some(format!("it secures {unused}, and the only listener would be the open default; give listeners"))
}

/// Refuses a setting for a listener that does not exist. A name in the map may be that of a listener which only other nodes have.
fn ensure_settings_name_listeners(
    configs: &ListenerConfigs,
    sources: &Sources,
    mapped: &HashMap<String, SecurityProtocol>,
) -> anyhow::Result<()> {
    for key in sources.settings.keys() {
        let Some((name, _)) = key.strip_prefix(LISTENER_PREFIX).and_then(|rest| rest.split_once('.')) else {
            continue;
        };
        let name = name.to_ascii_uppercase();
        let is_known = mapped.contains_key(&name) || configs.all().any(|config| config.name == name);
        ensure!(is_known, "{key} is set, and no listener is named {name}");
    }
    Ok(())
}

impl ProtocolMap {
    /// As in Kafka, a listener that is named after a protocol speaks it.
    fn get(&self, listener: &str) -> Option<SecurityProtocol> {
        self.0.get(listener).copied().or_else(|| listener.parse().ok())
    }

    /// The client and peer listeners that the settings secure, whether or not this node opens them.
    fn secured<'a>(&'a self, listeners: &'a Listeners) -> BTreeSet<&'a str> {
        // Kafka's stock map lists every protocol under its own name, which asks for nothing.
        let mapped = self.0.keys().filter(|name| *name != ADMIN_LISTENER && name.parse().ok() != self.get(name));
        let names = listeners.given_names.iter().chain([&listeners.peer.name]).chain(mapped).map(String::as_str);
        names.filter(|name| self.get(name).is_some_and(|it| it != SecurityProtocol::Plaintext)).collect()
    }
}

/// The admin port can do all that a client can, so it is not left open when the others are not.
fn as_strict_as(clients: &[ListenerConfig]) -> SecurityProtocol {
    let any = |has: fn(SecurityProtocol) -> bool| clients.iter().any(|config| has(config.protocol));
    match (any(SecurityProtocol::has_sasl), any(SecurityProtocol::has_tls)) {
        (true, true) => SecurityProtocol::SaslSsl,
        (true, false) => SecurityProtocol::SaslPlaintext,
        (false, true) => SecurityProtocol::Ssl,
        (false, false) => SecurityProtocol::Plaintext,
    }
}
