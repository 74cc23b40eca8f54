//! What a container tells its clients to connect to, when it is given no address.

use std::fs;

/// How many hexadecimal digits of its id a container takes for its host name.
const ID_DIGITS: usize = 12;
/// What `/etc/resolv.conf` holds on a network of Docker's or Podman's whose containers can look each other up.
const NETWORK_RESOLVERS: [&str; 2] = ["127.0.0.11", "dns.podman"];
/// A port that is published under its own number is there for any client on the host.
const HOST_LOOPBACK: &str = "127.0.0.1";

/// The container's host name, unless that is an id which no client can look up.
pub(super) fn host_for_clients(host_name: &str) -> &str {
    choose(host_name, || fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
}

fn choose(host_name: &str, resolv_conf: impl FnOnce() -> String) -> &str {
    let is_id = host_name.len() == ID_DIGITS && host_name.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    if is_id && !resolves_containers(&resolv_conf()) { HOST_LOOPBACK } else { host_name }
}

fn resolves_containers(resolv_conf: &str) -> bool {
    let mut words = resolv_conf.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    words.any(|word| NETWORK_RESOLVERS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_id_that_nothing_resolves_gives_way_to_the_hosts_loopback() {
        let (id, bridge) = ("3f2a9c01b7de", "# not 127.0.0.11\nnameserver 127.0.0.111\n");
        assert_eq!(choose(id, || bridge.into()), "127.0.0.1");
        assert_eq!(choose(id, String::new), "127.0.0.1");
        assert_eq!(choose(id, || "nameserver 127.0.0.11\noptions ndots:0\n".into()), id);
        assert_eq!(choose(id, || "search dns.podman\nnameserver 10.89.0.1\n".into()), id);
        for name in ["kafka", "raftsman-100", "3f2a9c01b7d"] {
            assert_eq!(choose(name, || bridge.into()), name);
        }
    }
}
