//! TCP between the machines. A link that is down loses nothing of a stream: the sender tries again, ever more rarely.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::io::ErrorKind;
use std::task::Waker;
use std::time::Duration;

use super::machine::Machine;
use super::world::World;

/// The most that one direction of a connection holds, in flight or unread.
const WINDOW_BYTES: usize = 256 << 10;
const FIRST_RETRANSMISSION: Duration = Duration::from_millis(200);
const LAST_RETRANSMISSION: Duration = Duration::from_secs(3);

/// The way from one machine to another.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// How long a packet takes, give or take a tenth.
    pub delay: Duration,
    pub state: LinkState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Up,
    /// No packet gets through in this direction.
    Down,
    /// The connections that were opened in this direction carry nothing. Those of the other direction work.
    Firewalled,
}

#[derive(Default)]
pub(super) struct Network {
    links: BTreeMap<(Machine, Machine), Link>,
    powered_off: BTreeSet<Machine>,
    pub(super) listeners: BTreeMap<(Machine, u16), Listener>,
    pub(super) sockets: BTreeMap<SocketId, Socket>,
    /// When the first packet of each socket that has any arrives.
    arrivals: BinaryHeap<Reverse<(Duration, SocketId)>>,
    connections: u64,
}

/// One end of a connection. The end that opened it has an even id, and the other end has the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SocketId(u64);

#[derive(Default)]
pub(super) struct Listener {
    pub(super) backlog: VecDeque<SocketId>,
    pub(super) waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Socket {
    machine: Machine,
    pub(super) remote: Machine,
    pub(super) is_connected: bool,
    pub(super) error: Option<ErrorKind>,
    pub(super) received: VecDeque<u8>,
    pub(super) is_at_end: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    /// The process has let go of it, and it lingers until its packets are delivered.
    is_closed: bool,
    outgoing: VecDeque<(Duration, Packet)>,
    outgoing_bytes: usize,
    backoff: Duration,
}

pub(super) enum Packet {
    Connect { port: u16 },
    Accept,
    Data(Vec<u8>),
    End,
}

impl Default for Link {
    fn default() -> Self {
        Self { delay: Duration::from_micros(200), state: LinkState::Up }
    }
}

impl SocketId {
    pub(super) fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    fn is_opener(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

impl Socket {
    fn wake(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }

    fn fail(&mut self, error: ErrorKind) {
        (self.error, self.outgoing, self.outgoing_bytes) = (Some(error), VecDeque::new(), 0);
        self.wake();
    }
}

impl Network {
    pub(super) fn link(&mut self, from: Machine, to: Machine) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }

    pub(super) fn next_due(&self) -> Duration {
        self.arrivals.peek().map_or(Duration::MAX, |Reverse((at, _))| *at)
    }

    pub(super) fn open(&mut self, machine: Machine, remote: Machine) -> SocketId {
        self.connections += 1;
        let id = SocketId(2 * self.connections);
        self.sockets.insert(id, Socket { machine, remote, ..Socket::default() });
        id
    }

    /// How many more bytes a socket may send.
    pub(super) fn room(&self, id: SocketId) -> usize {
        let unread = self.sockets.get(&id.peer()).map_or(0, |peer| peer.received.len());
        WINDOW_BYTES.saturating_sub(unread + self.sockets.get(&id).map_or(0, |socket| socket.outgoing_bytes))
    }

    pub(super) fn send(&mut self, id: SocketId, packet: Packet, now: Duration, chance: &mut fastrand::Rng) {
        let Some(socket) = self.sockets.get_mut(&id).filter(|socket| socket.error.is_none()) else { return };
        let delay = self.links.entry((socket.machine, socket.remote)).or_default().delay;
        let arrival = now + delay * chance.u32(90..=110) / 100;
        if socket.outgoing.is_empty() {
            self.arrivals.push(Reverse((arrival, id)));
        }
        socket.outgoing_bytes += packet.len();
        socket.outgoing.push_back((arrival, packet));
    }

    pub(super) fn close(&mut self, id: SocketId, now: Duration, chance: &mut fastrand::Rng) {
        let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.is_closed) else { return };
        if socket.is_connected && socket.error.is_none() {
            (socket.is_closed, socket.received) = (true, VecDeque::new());
            self.send(id, Packet::End, now, chance);
        } else {
            self.sockets.remove(&id);
        }
    }

    pub(super) fn close_all(&mut self, machine: Machine, now: Duration, chance: &mut fastrand::Rng) {
        self.listeners.retain(|(owner, _), _| *owner != machine);
        let own = self.sockets.iter().filter(|(_, socket)| socket.machine == machine).map(|(id, _)| *id);
        Vec::from_iter(own).into_iter().for_each(|id| self.close(id, now, chance));
    }

    pub(super) fn reset_all(&mut self, machine: Machine) {
        let is_affected = |socket: &&mut Socket| [socket.machine, socket.remote].contains(&machine);
        self.sockets.values_mut().filter(is_affected).for_each(|socket| socket.fail(ErrorKind::ConnectionReset));
        self.sockets.retain(|_, socket| !socket.is_closed || socket.error.is_none());
    }

    pub(super) fn power_off(&mut self, machine: Machine) {
        self.powered_off.insert(machine);
        self.sockets.retain(|_, socket| socket.machine != machine);
    }

    pub(super) fn power_on(&mut self, machine: Machine) {
        self.powered_off.remove(&machine);
    }

    fn is_passable(&mut self, sender: SocketId, from: Machine, to: Machine) -> bool {
        let (opener, acceptor) = if sender.is_opener() { (from, to) } else { (to, from) };
        self.link(from, to).state != LinkState::Down
            && self.link(opener, acceptor).state != LinkState::Firewalled
            && !self.powered_off.contains(&to)
    }

    /// Hands over what is due of a socket's packets.
    fn transmit(&mut self, id: SocketId, now: Duration, chance: &mut fastrand::Rng) {
        let Some(&Socket { machine, remote, .. }) = self.sockets.get(&id) else { return };
        let is_passable = self.is_passable(id, machine, remote);
        while let Some(socket) = self.sockets.get_mut(&id) {
            match socket.outgoing.front() {
                None if socket.is_closed => _ = self.sockets.remove(&id),
                None => return,
                Some(&(arrival, _)) if arrival > now => return self.arrivals.push(Reverse((arrival, id))),
                Some(_) if !is_passable => {
                    socket.backoff = (2 * socket.backoff).clamp(FIRST_RETRANSMISSION, LAST_RETRANSMISSION);
                    return self.arrivals.push(Reverse((now + socket.backoff, id)));
                }
                Some(_) => {
                    let (_, packet) = socket.outgoing.pop_front().expect("it was just seen");
                    (socket.outgoing_bytes, socket.backoff) = (socket.outgoing_bytes - packet.len(), Duration::ZERO);
                    if let Err(error) = self.receive(id.peer(), (machine, remote), packet, now, chance) {
                        self.sockets.entry(id).and_modify(|socket| socket.fail(error));
                    }
                }
            }
        }
    }

    /// Takes a packet for the socket `id`. An error goes to the packet's sender.
    fn receive(
        &mut self,
        id: SocketId,
        (from, to): (Machine, Machine),
        packet: Packet,
        now: Duration,
        chance: &mut fastrand::Rng,
    ) -> Result<(), ErrorKind> {
        match (packet, self.sockets.get_mut(&id).filter(|socket| !socket.is_closed)) {
            (Packet::Connect { port }, _) => {
                let listener = self.listeners.get_mut(&(to, port)).ok_or(ErrorKind::ConnectionRefused)?;
                listener.backlog.push_back(id);
                listener.waker.take().into_iter().for_each(Waker::wake);
                self.sockets.insert(id, Socket { machine: to, remote: from, is_connected: true, ..Socket::default() });
                self.send(id, Packet::Accept, now, chance);
            }
            (Packet::End, None) => {}
            (_, None) => return Err(ErrorKind::ConnectionReset),
            (packet, Some(socket)) => {
                match packet {
                    Packet::Data(bytes) => socket.received.extend(bytes),
                    Packet::End => socket.is_at_end = true,
                    Packet::Accept | Packet::Connect { .. } => socket.is_connected = true,
                }
                socket.wake();
            }
        }
        Ok(())
    }
}

impl Packet {
    fn len(&self) -> usize {
        if let Self::Data(bytes) = self { bytes.len() } else { 0 }
    }
}

impl World {
    /// Delivers the packets that are due.
    pub(super) fn deliver(&mut self) {
        while self.network.next_due() <= self.now {
            let Reverse((_, id)) = self.network.arrivals.pop().expect("one is due");
            self.network.transmit(id, self.now, &mut self.chance);
        }
    }
}
