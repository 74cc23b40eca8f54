//! A node's ports. All are taken first, so that one which is in use is reported before a long recovery.

use anyhow::Context;
use raftsman_host::net::{BoundPort, TcpListener};
use raftsman_metadata::Address;

/// The backlog is long, since after a failover every client connects at once. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;

/// A port that is bound. It refuses connections until it listens, so clients move on to another broker at once.
pub(crate) struct Port {
    socket: BoundPort,
    failure: String,
}

impl Port {
    /// `flag` is the one that moves this port.
    pub(crate) async fn bind(address: &Address, flag: &str) -> anyhow::Result<Self> {
        let failure = format!("cannot listen on {address} ({flag})");
        Ok(Self { socket: BoundPort::bind(&address.host, address.port).await.context(failure.clone())?, failure })
    }

    /// The listener belongs to the runtime that this is called on.
    pub(crate) fn listen(self) -> anyhow::Result<TcpListener> {
        self.socket.listen(BACKLOG).context(self.failure)
    }
}
