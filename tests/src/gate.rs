//! A TCP proxy on loopback that a test can close or slow down, to cut or lengthen a link without any privileges.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::wait::block_on;

/// It stops when it is dropped.
pub struct Gate {
    address: SocketAddr,
    is_open: watch::Sender<bool>,
    delay: watch::Sender<Duration>,
}

impl Gate {
    /// An open gate that leads to `target`.
    pub fn before(target: SocketAddr) -> Self {
        let (is_open, mut state) = watch::channel(true);
        let (delay, delays) = watch::channel(Duration::ZERO);
        let address = block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move {
                loop {
                    tokio::select! {
                        Ok((near, _)) = listener.accept() => drop(tokio::spawn(pass(near, target, state.clone(), delays.clone()))),
                        changed = state.changed() => if changed.is_err() { return },
                    }
                }
            });
            address
        });
        Self { address, is_open, delay }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ends every connection, and each new one as it arrives.
    pub fn close(&self) {
        self.is_open.send_replace(false);
    }

    /// Holds all bytes for this long, in each direction.
    pub fn delay(&self, each_way: Duration) {
        self.delay.send_replace(each_way);
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }
}

async fn pass(
    mut near: TcpStream,
    target: SocketAddr,
    mut is_open: watch::Receiver<bool>,
    delay: watch::Receiver<Duration>,
) {
    let passing = async {
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::try_join!(carry(from_near, to_far, &delay), carry(from_far, to_near, &delay))
    };
    tokio::select! {
        biased;
        _ = is_open.wait_for(|is_open| !is_open) => {}
        _ = passing => {}
    }
}

/// Carries one direction of a connection to its end.
async fn carry(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, delay: &watch::Receiver<Duration>) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let reading = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + *delay.borrow(), buffer[..length].to_vec()));
        }
        Ok(())
    };
    let writing = async {
        while let Some((due, bytes)) = in_flight.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(reading, writing).map(drop)
}
