//! Sockets, as a simulated process sees them.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::machine::Machine;
use super::network::{Listener, Packet, Socket, SocketId};
use super::world::{ProcessId, World, with_world, with_world_if_any};

#[derive(Debug)]
pub(crate) struct Stream {
    id: SocketId,
    owner: ProcessId,
}

#[derive(Debug)]
pub(crate) struct Closer(SocketId);

#[derive(Debug)]
pub(crate) struct Port {
    number: u16,
    owner: ProcessId,
}

impl Stream {
    pub(crate) async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let stream = with_world(|world| {
            let owner = world.turn.process;
            let remote =
                world.machines.iter().position(|machine| machine.name == host).filter(|_| world.is_alive(owner));
            let id = world.network.open(owner.machine, Machine(remote.ok_or(ErrorKind::NotFound)?));
            world.network.send(id, Packet::Connect { port }, world.now, &mut world.chance);
            io::Result::Ok(Self { id, owner })
        })?;
        let connected = |cx: &mut Context<'_>| {
            with_world(|world| {
                let socket = stream.socket(world)?;
                socket.writer = Some(cx.waker().clone());
                if socket.is_connected { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
            })
        };
        poll_fn(connected).await.map(|()| stream)
    }

    pub(crate) fn closer(&self) -> Closer {
        Closer(self.id)
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        with_world(|world| Ok(address_of(self.socket(world)?.remote, 0)))
    }

    pub(crate) async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let copy = |cx: &mut Context<'_>| {
            with_world(|world| {
                io::Read::read(&mut ready!(self.readable(world, cx))?.received.as_slices().0, buffer).into()
            })
        };
        poll_fn(copy).await
    }

    pub(crate) async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_send(cx, &[IoSlice::new(bytes)])).await
    }

    fn socket<'a>(&self, world: &'a mut World) -> io::Result<&'a mut Socket> {
        let is_alive = world.is_alive(self.owner);
        let socket = world.network.sockets.get_mut(&self.id).filter(|_| is_alive).ok_or(ErrorKind::NotConnected)?;
        socket.error.map_or(Ok(socket), |error| Err(error.into()))
    }

    fn readable<'a>(&self, world: &'a mut World, cx: &Context<'_>) -> Poll<io::Result<&'a mut Socket>> {
        let socket = self.socket(world)?;
        if socket.received.is_empty() && !socket.is_at_end {
            socket.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(socket))
    }

    fn poll_send(&self, cx: &Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        with_world(|world| {
            let (room, socket) = (world.network.room(self.id), self.socket(world)?);
            if room == 0 {
                socket.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let mut bytes = Vec::new();
            parts.iter().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(room - bytes.len())]));
            let sent = bytes.len();
            world.network.send(self.id, Packet::Data(bytes), world.now, &mut world.chance);
            Poll::Ready(Ok(sent))
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with_world(|world| {
            let received = &mut ready!(self.readable(world, cx))?.received;
            let length = received.len().min(buffer.remaining());
            buffer.put_slice(&received.make_contiguous()[..length]);
            received.drain(..length);
            let writer = world.network.sockets.get_mut(&self.id.peer()).and_then(|peer| peer.writer.take());
            writer.into_iter().for_each(Waker::wake);
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, parts)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_world(|world| world.network.send(self.id, Packet::End, world.now, &mut world.chance));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        with_world_if_any(|world| world.network.close(self.id, world.now, &mut world.chance));
    }
}

impl Closer {
    /// Tells the other end, whose own close then ends this one.
    pub(crate) fn close(&self) {
        with_world(|world| {
            if world.network.sockets.contains_key(&self.0) {
                world.network.send(self.0, Packet::End, world.now, &mut world.chance);
            }
        });
    }
}

impl Port {
    pub(crate) fn bind(number: u16) -> Self {
        Self { number, owner: with_world(|world| world.turn.process) }
    }

    pub(crate) fn listen(self) -> Self {
        with_world(|world| {
            if world.is_alive(self.owner) {
                world.network.listeners.insert((self.owner.machine, self.number), Listener::default());
            }
        });
        self
    }

    pub(crate) async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let next = |cx: &mut Context<'_>| {
            with_world(|world| {
                let Some(listener) = self.listener(world) else { return Poll::Pending };
                listener.waker = Some(cx.waker().clone());
                let Some(id) = listener.backlog.pop_front() else { return Poll::Pending };
                Poll::Ready((id, world.network.sockets.get(&id).map(|socket| socket.remote).unwrap_or_default()))
            })
        };
        let (id, remote) = poll_fn(next).await;
        Ok((Stream { id, owner: self.owner }, address_of(remote, 0)))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(address_of(self.owner.machine, self.number))
    }

    fn listener<'a>(&self, world: &'a mut World) -> Option<&'a mut Listener> {
        let is_alive = world.is_alive(self.owner);
        world.network.listeners.get_mut(&(self.owner.machine, self.number)).filter(|_| is_alive)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        with_world_if_any(|world| {
            let Some(backlog) = self.listener(world).map(|listener| std::mem::take(&mut listener.backlog)) else {
                return;
            };
            world.network.listeners.remove(&(self.owner.machine, self.number));
            backlog.into_iter().for_each(|id| world.network.close(id, world.now, &mut world.chance));
        });
    }
}

fn address_of(Machine(index): Machine, port: u16) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, index as u8), port).into()
}
