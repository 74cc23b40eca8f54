//! A TCP proxy on loopback that a test can close, to cut a link without any privileges.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::wait::block_on;

/// It stops when it is dropped.
pub struct Gate {
    address: SocketAddr,
    is_open: watch::Sender<bool>,
}

impl Gate {
    /// An open gate that leads to `target`.
    pub fn before(target: SocketAddr) -> Self {
        let (is_open, mut state) = watch::channel(true);
        let address = block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move {
                loop {
                    tokio::select! {
                        Ok((near, _)) = listener.accept() => drop(tokio::spawn(pass(near, target, state.clone()))),
                        changed = state.changed() => if changed.is_err() { return },
                    }
                }
            });
            address
        });
        Self { address, is_open }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ends every connection, and each new one as it arrives.
    pub fn close(&self) {
        self.is_open.send_replace(false);
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }
}

async fn pass(mut near: TcpStream, target: SocketAddr, mut is_open: watch::Receiver<bool>) {
    let passing = async {
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        copy_bidirectional(&mut near, &mut far).await
    };
    tokio::select! {
        biased;
        _ = is_open.wait_for(|is_open| !is_open) => {}
        _ = passing => {}
    }
}
