//! What each listener speaks.

use std::collections::HashMap;

use anyhow::ensure;
use raftsman_metadata::Address;
use raftsman_metadata::settings::{LISTENER_PREFIX, LISTENER_SECURITY_PROTOCOL_MAP};
use raftsman_security::Protocol;

use super::listeners::{Endpoint, Listeners};
use super::sources::Sources;
use super::syntax::{self, is_loopback};

/// What the admin port is called in settings that are about one listener.
const ADMIN_LISTENER: &str = "ADMIN";

/// Where a node listens, and for what.
pub(in crate::server) struct Door {
    pub(in crate::server) name: String,
    pub(in crate::server) address: Address,
    pub(in crate::server) protocol: Protocol,
}

pub(in crate::server) struct Doors {
    pub(in crate::server) clients: Vec<Door>,
    pub(in crate::server) peer: Door,
    pub(in crate::server) admin: Door,
    /// Whether the admin port's protocol was chosen for it, and not taken from the other listeners.
    pub(in crate::server) admin_is_mapped: bool,
}

impl Doors {
    pub(super) fn resolve(listeners: &Listeners, admin: Address, sources: &Sources) -> anyhow::Result<Self> {
        ensure!(listeners.all().all(|one| one.name != ADMIN_LISTENER), "{ADMIN_LISTENER} is the admin port's name");
        let mapped: HashMap<_, _> =
            sources.list(LISTENER_SECURITY_PROTOCOL_MAP, syntax::protocol_mapping)?.into_iter().collect();
        // As in Kafka, a listener that is named after a protocol speaks it.
        let chosen = |name: &str| mapped.get(name).copied().or_else(|| name.parse().ok());
        let is_secured = listeners.all().any(|one| chosen(&one.name).is_some_and(|it| it != Protocol::Plaintext));
        let door = |Endpoint { name, bound, .. }: &Endpoint| Door {
            name: name.clone(),
            address: bound.clone(),
            protocol: chosen(name).unwrap_or_default(),
        };
        let (clients, peer) = (Vec::from_iter(listeners.clients.iter().map(door)), door(&listeners.peer));
        // A slip in a name must not leave one listener open beside the rest.
        if let Some(open) = clients.iter().chain([&peer]).find(|door| is_secured && chosen(&door.name).is_none()) {
            let cause =
                format!("other listeners are secured, so say what {0} speaks, even as {0}:PLAINTEXT", open.name);
            return Err(sources.invalid(LISTENER_SECURITY_PROTOCOL_MAP, &cause));
        }
        let protocol = chosen(ADMIN_LISTENER).unwrap_or_else(|| as_strict_as(&clients, &peer));
        let admin = Door { name: ADMIN_LISTENER.into(), address: admin, protocol };
        let doors = Self { clients, peer, admin, admin_is_mapped: mapped.contains_key(ADMIN_LISTENER) };
        doors.ensure_settings_name_listeners(sources, &mapped)?;
        Ok(doors)
    }

    pub(in crate::server) fn all(&self) -> impl Iterator<Item = &Door> {
        self.clients.iter().chain([&self.peer, &self.admin])
    }

    /// A name in the map may be that of a listener which only other nodes have.
    fn ensure_settings_name_listeners(
        &self,
        sources: &Sources,
        mapped: &HashMap<String, Protocol>,
    ) -> anyhow::Result<()> {
        for key in sources.settings.keys() {
            let Some((name, _)) = key.strip_prefix(LISTENER_PREFIX).and_then(|rest| rest.split_once('.')) else {
                continue;
            };
            let name = name.to_ascii_uppercase();
            let is_known = mapped.contains_key(&name) || self.all().any(|door| door.name == name);
            ensure!(is_known, "{key} is set, and no listener is named {name}");
        }
        Ok(())
    }
}

impl Door {
    pub(in crate::server) fn is_on_loopback(&self) -> bool {
        is_loopback(&self.address)
    }
}

/// The admin port can do all that a client can, so it is not left open when the others are not.
fn as_strict_as(clients: &[Door], peer: &Door) -> Protocol {
    let any = |has: fn(Protocol) -> bool| clients.iter().any(|door| has(door.protocol));
    match (any(Protocol::has_sasl), any(Protocol::has_tls)) {
        (true, true) => Protocol::SaslSsl,
        (true, false) => Protocol::SaslPlaintext,
        (false, true) => Protocol::Ssl,
        (false, false) if clients.is_empty() && peer.protocol.has_tls() => Protocol::SaslSsl,
        (false, false) => Protocol::Plaintext,
    }
}
