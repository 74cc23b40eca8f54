//! Taking a port, and accepting connections on it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpSocket, lookup_host};

use super::TcpStream;

/// A port that is taken and does not listen yet, so that connections to it are refused at once.
#[derive(Debug)]
pub struct BoundPort(Side<TcpSocket>);

#[derive(Debug)]
pub struct TcpListener(Side<tokio::net::TcpListener>);

#[derive(Debug)]
enum Side<R> {
    Real(R),
    #[cfg(feature = "simulated")]
    Simulated(crate::simulated::net::Port),
}

impl BoundPort {
    /// Takes a port on a host, which is a name, an address, or empty for every IPv4 interface.
    pub async fn bind(host: &str, port: u16) -> io::Result<Self> {
        if_simulated!(Ok(Self(Side::Simulated(simulated::net::Port::bind(port)))));
        let address = match host {
            "" => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
            // Of a name's addresses, clients try the IPv4 one most surely.
            host => lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?,
        };
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A process that restarts must not wait for its former connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(Side::Real(socket)))
    }

    /// Starts to listen, on the current runtime. The kernel lowers `backlog` to `net.core.somaxconn`.
    pub fn listen(self, backlog: u32) -> io::Result<TcpListener> {
        Ok(TcpListener(either!(self.0,
            real => Side::Real(real.listen(backlog)?),
            simulated => Side::Simulated(simulated.listen())
        )))
    }
}

impl TcpListener {
    /// Waits for a connection, and returns it with the address of its other end. Safe to cancel.
    #[inline]
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        either!(&self.0,
            real => real.accept().await.map(|(stream, peer)| (TcpStream(super::Side::Real(stream.into())), peer)),
            simulated => simulated.accept().await.map(|(stream, peer)| (TcpStream(super::Side::Simulated(stream)), peer))
        )
    }

    #[inline]
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        either!(&self.0, listener => listener.local_addr())
    }
}
