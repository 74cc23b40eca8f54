//! A network namespace for each node, on a bridge where the clients are.
//!
//! All of it lies inside namespaces of this process's own. So the machine's network is never touched, two runs cannot
//! meet, and the kernel removes everything however the run ends.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use anyhow::Context;

use crate::shell::{run, shell};

/// The variable that names the network namespace that the process was started in.
const LEFT: &str = "CHAOS_LEFT_NAMESPACE";
const CLIENTS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 254);

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Node(i32),
    Nodes,
    Everyone,
}

/// Runs this program again in new network and mount namespaces, unless it is there already.
pub(crate) fn leave_the_hosts() -> anyhow::Result<()> {
    let current = fs::read_link("/proc/self/ns/net").context("this is not Linux")?;
    if env::var_os(LEFT).is_some_and(|left| left != current) {
        // `ip netns` keeps its names under /run, and the nodes' disks are there too.
        return run(Command::new("mount").args(["-t", "tmpfs", "none", "/run"]));
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--"]);
        command
    };
    run(unshare().args(["sh", "-ec", "ip link add name near type veth peer name far; nft add table ip trial"]))?;
    Err(unshare().arg(env::current_exe()?).args(env::args_os().skip(1)).env(LEFT, current).exec().into())
}

pub(crate) fn build(nodes: i32) {
    shell(&format!(
        "ip link set dev lo up
         ip link add name switch up type bridge
         ip address add {CLIENTS}/24 dev switch"
    ));
    for id in 1..=nodes {
        shell(&format!(
            "ip netns add node{id}
             ip link add name port{id} up master switch type veth peer name eth0 netns node{id}
             ip -n node{id} address add {}/24 dev eth0
             ip -n node{id} link set dev eth0 up
             ip -n node{id} link set dev lo up",
            host(id)
        ));
    }
    heal(nodes);
}

pub(crate) fn host(id: i32) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, id as u8)
}

/// What goes before a command to run it on a node's host. `ip netns exec` would give it mounts of its own, which would
/// keep other nodes' disks in use.
pub(crate) fn on_host(id: i32) -> Vec<String> {
    vec!["nsenter".into(), format!("--net=/run/netns/node{id}")]
}

/// Drops packets both ways.
pub(crate) fn cut(id: i32, source: Source) {
    deafen(id, source);
    nft(id, &format!("add rule ip faults out ip daddr {} drop", source.addresses(id)));
}

pub(crate) fn deafen(id: i32, source: Source) {
    nft(id, &format!("add rule ip faults in ip saddr {} drop", source.addresses(id)));
}

/// Drops the packets of one node's connections to another's port, and leaves those made the other way.
pub(crate) fn block_calls(from: i32, to: i32, port: u16) {
    nft(to, &format!("add rule ip faults in ip saddr {} tcp dport {port} drop", host(from)));
}

pub(crate) fn heal(nodes: i32) {
    let chains = "chain in { type filter hook input priority 0; }; chain out { type filter hook output priority 0; };";
    (1..=nodes).for_each(|id| nft(id, &format!("flush ruleset; table ip faults {{ {chains} }}")));
}

impl Source {
    /// The source's addresses, as nftables matches them. A node always reaches itself.
    fn addresses(self, own: i32) -> String {
        match self {
            Self::Node(id) => host(id).to_string(),
            Self::Nodes => format!("!= {{ {}, {CLIENTS} }}", host(own)),
            Self::Everyone => format!("!= {}", host(own)),
        }
    }
}

fn nft(id: i32, commands: &str) {
    shell(&format!("{} nft '{commands}'", on_host(id).join(" ")));
}
