//! Loopback ports that no other test has, in this process or another.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;

use anyhow::ensure;
use tokio::net::TcpSocket;

use crate::until;

// The first three are the ports of `raftsman dev`, so that it can run on a claim too.
const KAFKA: u16 = 9092;
const PEER: u16 = 9192;
const ADMIN: u16 = 9644;
const SPARE: u16 = 9400;
const LOCK: u16 = 9300;
const MAX_NODES: u16 = 10;
/// These offsets keep clear of the default ports, and stay below 32768, where outgoing connections get theirs.
const THOUSANDS_ADDED: RangeInclusive<u16> = 2..=22;

/// A claim on the ports of one cluster. It holds while a node is down, so a restart finds its ports free.
pub struct Ports {
    offset: u16,
    _lock: TcpListener,
}

pub(crate) struct Addresses {
    pub(crate) kafka: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) admin: SocketAddr,
}

impl Ports {
    pub fn claim() -> Self {
        until("some ports are free", || {
            let offset = 1000 * fastrand::u16(THOUSANDS_ADDED) + MAX_NODES * fastrand::u16(..10);
            let _lock = TcpListener::bind(loopback(LOCK + offset))?;
            for first in [KAFKA, PEER, ADMIN, SPARE] {
                ensure!((first + offset..).take(MAX_NODES.into()).all(is_free), "another program has them");
            }
            Ok(Self { offset, _lock })
        })
    }

    /// The value for `raftsman dev --port-offset`.
    pub fn offset(&self) -> u16 {
        self.offset
    }

    pub fn kafka(&self, node: i32) -> SocketAddr {
        self.address(KAFKA, node)
    }

    pub fn peer(&self, node: i32) -> SocketAddr {
        self.address(PEER, node)
    }

    pub fn admin(&self, node: i32) -> SocketAddr {
        self.address(ADMIN, node)
    }

    /// A spare address, such as for a second client listener.
    pub fn spare(&self, node: i32) -> SocketAddr {
        self.address(SPARE, node)
    }

    pub(crate) fn of(&self, node: i32, host: Ipv4Addr) -> Addresses {
        let [kafka, peer, admin] = [KAFKA, PEER, ADMIN].map(|first| (host, self.address(first, node).port()).into());
        Addresses { kafka, peer, admin }
    }

    fn address(&self, first: u16, node: i32) -> SocketAddr {
        let index = u16::try_from(node - 1).ok().filter(|index| *index < MAX_NODES).expect("node ids are 1 to 10");
        loopback(first + self.offset + index)
    }
}

/// Whether a port can be bound. The check does not listen, since a child that another thread is forking would then
/// keep the port taken for a moment.
fn is_free(port: u16) -> bool {
    TcpSocket::new_v4().and_then(|socket| socket.set_reuseaddr(true).and(socket.bind(loopback(port)))).is_ok()
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
