//! Checks the `Host` of a request, so that another site cannot use the console by DNS rebinding.

use std::borrow::Cow;
use std::net::IpAddr;

use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use raftsman_metadata::settings::{ADMIN_ALLOWED_HOSTS, Layers};
use tonic::Status;

use crate::admin::Admin;

pub(super) fn check(admin: &Admin, request: &Parts) -> Result<(), Status> {
    let Some(named) = named(request) else { return Ok(()) };
    let node = admin.controller.own_node();
    let own = node.listeners.iter().map(|one| &one.address).chain([&node.admin_address, &node.peer_address]);
    let configured = Layers::new(admin.controller.settings()).text(ADMIN_ALLOWED_HOSTS).split(',');
    if is_among(&named, own.map(|address| &*address.host).chain(configured)) {
        return Ok(());
    }
    Err(Status::permission_denied(format!("{named:?} is not this node's name; admin.allowed.hosts can add it")))
}

/// The host and port that a request is for. Every browser names them: HTTP/2 in the address, and HTTP/1 in a header.
pub(super) fn named(request: &Parts) -> Option<Cow<'_, str>> {
    let header = request.headers.get(HOST).map(|host| String::from_utf8_lossy(host.as_bytes()));
    request.uri.authority().map(|authority| authority.as_str().into()).or(header)
}

/// Whether `named` is one of `names`, an IP address or `localhost`. The last two cannot be rebound. Ports may be
/// mapped, so they are not compared.
fn is_among<'a>(named: &str, names: impl Iterator<Item = &'a str>) -> bool {
    let bare = |text: &str| Some(text.parse::<Authority>().ok()?.host().trim_end_matches('.').to_ascii_lowercase());
    let Some(host) = bare(named) else { return false };
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.chain(["localhost"]).map(str::trim).any(|name| name == "*" || bare(name).as_ref() == Some(&host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_be_listed_and_an_address_need_not() {
        let is_allowed = |host| is_among(host, "node1, Console.example.org:443,".split(','));
        for own in ["node1:9644", "NODE1.", "console.example.org", "localhost:1", "10.0.0.7:9644", "[::1]:9644"] {
            assert!(is_allowed(own), "{own}");
        }
        for other in ["", "node1.example.org", "example.org", "127.0.0.1.example.org", "node1@example.org", "a b"] {
            assert!(!is_allowed(other), "{other}");
        }
        assert!(is_among("example.org", ["*"].into_iter()));
    }
}
