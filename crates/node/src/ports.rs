//! A node's ports. All are taken first, so that one which is in use is reported before a long recovery.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use raftsman_metadata::Address;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

/// The backlog is long, since after a failover every client connects at once. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

/// A port that is bound. It refuses connections until it listens, so clients move on to another broker at once.
pub(crate) struct Port {
    socket: TcpSocket,
    failure: String,
}

impl Port {
    /// `flag` is the one that moves this port.
    pub(crate) async fn bind(address: &Address, flag: &str) -> anyhow::Result<Self> {
        let failure = format!("cannot listen on {address} ({flag})");
        Ok(Self { socket: bound_socket(address).await.context(failure.clone())?, failure })
    }

    /// The listener belongs to the runtime that this is called on.
    pub(crate) fn listen(self) -> anyhow::Result<TcpListener> {
        self.socket.listen(BACKLOG).context(self.failure)
    }
}

async fn bound_socket(Address { host, port }: &Address) -> io::Result<TcpSocket> {
    let address = match host.as_str() {
        "" => SocketAddr::from((Ipv4Addr::UNSPECIFIED, *port)),
        // Of a name's addresses, clients try the IPv4 one most surely.
        host => lookup_host((host, *port)).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?,
    };
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A node that restarts must not wait for its former connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
