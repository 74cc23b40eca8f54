//! How addresses, listeners and voters are written, in flags and in Kafka's settings alike.

use std::net::IpAddr;

use raftsman_ids::NodeId;
use raftsman_metadata::{Address, Listener};
use raftsman_security::SecurityProtocol;

pub(super) const DEFAULT_LISTENER: &str = "PLAINTEXT";

pub(in crate::server) type Voter = (NodeId, Address);

/// `host:port`. An empty host means every interface.
pub(in crate::server) fn address(text: &str) -> Result<Address, String> {
    match text.parse::<Address>() {
        Ok(Address { port: 0, .. }) => Err(format!("{text:?} needs a port from 1 to 65535")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// The address of another process.
pub(super) fn destination(text: &str) -> Result<Address, String> {
    let address = address(text)?;
    if is_wildcard(&address) { Err(format!("{text:?} names no host to connect to")) } else { Ok(address) }
}

/// `NAME://host:port`, or `host:port` for the default listener.
pub(in crate::server) fn listener(text: &str) -> Result<Listener, String> {
    let (name, rest) = text.trim().split_once("://").unwrap_or((DEFAULT_LISTENER, text));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return Err(format!("{text:?} is not a listener: expected NAME://host:port"));
    }
    Ok(Listener { name: name.to_ascii_uppercase(), address: address(rest)? })
}

/// `id@host:port`.
pub(in crate::server) fn voter(text: &str) -> Result<Voter, String> {
    let invalid = || format!("{text:?} is not a voter: expected id@host:port");
    let (id, rest) = text.split_once('@').ok_or_else(invalid)?;
    let id = id.trim().parse().ok().filter(|id| *id >= 0).ok_or_else(invalid)?;
    Ok((NodeId(id), destination(rest)?))
}

/// `NAME:PROTOCOL`.
pub(super) fn protocol_mapping(text: &str) -> Result<(String, SecurityProtocol), String> {
    let (name, protocol) = text.split_once(':').ok_or_else(|| format!("{text:?} is not NAME:PROTOCOL"))?;
    Ok((name.trim().to_ascii_uppercase(), protocol.parse()?))
}

pub(super) fn is_wildcard(address: &Address) -> bool {
    address.host.is_empty() || address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}
