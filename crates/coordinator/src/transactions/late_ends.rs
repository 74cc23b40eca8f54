//! Telling an EndTxn that its producer gave up on from one that it is waiting for.
//!
//! Before version 5 a producer keeps its epoch, so a delayed EndTxn looks like the end of its next transaction. But
//! the producer has since moved to a newer connection. A client with a pool may still use an older one, so such a
//! request gets an error that clients retry, and the retry is believed.

use std::collections::HashMap;
use std::time::Instant;

use crate::ProducerIdAndEpoch;

/// The connections that each open transaction has used, by transactional id. A connection is known by when it was
/// opened.
#[derive(Default)]
pub struct LateEnds(HashMap<Box<str>, Connections>);

struct Connections {
    producer: ProducerIdAndEpoch,
    newest: Instant,
    /// The older connection that was last told to try again.
    refused: Option<Instant>,
}

impl LateEnds {
    /// The producer has added to its transaction over this connection.
    pub fn handle_add(&mut self, id: &str, producer: ProducerIdAndEpoch, connection: Instant) {
        let known = self.0.entry(id.into()).or_insert(Connections { producer, newest: connection, refused: None });
        (known.producer, known.newest) = (producer, known.newest.max(connection));
    }

    pub fn handle_decision(&mut self, id: &str) {
        self.0.remove(id);
    }

    /// Whether an EndTxn on this connection must be sent again to count.
    pub fn refuses(&mut self, id: &str, producer: ProducerIdAndEpoch, connection: Instant) -> bool {
        let is_older = |known: &&mut Connections| known.producer == producer && connection < known.newest;
        self.0.get_mut(id).filter(is_older).is_some_and(|known| known.refused.replace(connection) != Some(connection))
    }
}
