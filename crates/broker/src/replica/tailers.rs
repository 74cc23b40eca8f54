//! The clients that were told where the log ends, for lag health.
//!
//! A consumer with no committed offset may start there, and librdkafka commits nothing until it has read a record. Its
//! group would pass for stuck on the log's first record.

use raftsman_controller::ClientKey;
use raftsman_ids::Offset;

use super::Replica;

/// Anyone may ask for offsets, under any client id.
const MAX_CLIENTS: usize = 32;

/// Only those that were told of the latest end, oldest first.
#[derive(Default)]
pub(super) struct Tailers {
    end: Offset,
    clients: Vec<ClientKey>,
}

impl Tailers {
    pub(super) fn at(&self, end: Offset) -> Vec<ClientKey> {
        if end == self.end { self.clients.clone() } else { Vec::new() }
    }
}

impl Replica {
    pub(crate) fn note_tailer(&self, client: ClientKey, told: Offset) {
        let Tailers { end, clients } = &mut self.state.lock().tailers;
        let has_moved = std::mem::replace(end, told) != told;
        clients.retain(|known| !has_moved && *known != client);
        if clients.len() == MAX_CLIENTS {
            clients.remove(0);
        }
        clients.push(client);
    }
}
