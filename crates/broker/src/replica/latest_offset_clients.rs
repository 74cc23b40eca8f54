//! The clients that ListOffsets has told where the log ends, which lag health needs to know.
//!
//! A consumer with no committed offset may start there, and librdkafka commits nothing until it has read a record. Its
//! group would pass for stuck on the log's first record.

use raftsman_ids::Offset;
use raftsman_peer::broker::ClientKey;

use super::Replica;

/// The list is bounded, since anyone may ask for offsets under any client id.
const MAX_CLIENTS: usize = 32;

/// The clients that were told of the latest end, oldest first.
#[derive(Default)]
pub(super) struct LatestOffsetClients {
    end: Offset,
    clients: Vec<ClientKey>,
}

impl LatestOffsetClients {
    pub(super) fn at(&self, end: Offset) -> Vec<ClientKey> {
        if end == self.end { self.clients.clone() } else { Vec::new() }
    }
}

impl Replica {
    pub fn note_latest_offset_client(&self, client: ClientKey, told: Offset) {
        let LatestOffsetClients { end, clients } = &mut self.state.lock().latest_offset_clients;
        let has_moved = std::mem::replace(end, told) != told;
        clients.retain(|known| !has_moved && *known != client);
        if clients.len() == MAX_CLIENTS {
            clients.remove(0);
        }
        clients.push(client);
    }
}
