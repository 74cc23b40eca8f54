//! What ends the wait of a fetch from its own connection.

use raftsman_security::Socket;
use raftsman_wire::FrameReader;

use crate::limits::UNCOUNTED_BYTES;
use crate::workarounds;

/// Reading behind a fetch stops at this, since what is read here is not counted against the memory for requests.
const LOOKAHEAD_BYTES: usize = UNCOUNTED_BYTES / 2;
/// Each read looks at the queued requests again, so only the first few are looked at.
const LOOKAHEAD_REQUESTS: usize = 64;

/// Resolves once the other end has hung up, or has sent something that must not wait. Safe to cancel.
pub(crate) async fn interruption(reader: &mut FrameReader, socket: &mut Socket) {
    while !reader.queued_api_keys().take(LOOKAHEAD_REQUESTS).any(workarounds::interrupts_fetch) {
        if reader.buffered() >= LOOKAHEAD_BYTES {
            return std::future::pending().await;
        }
        if let Ok(0) | Err(_) = reader.fill(socket).await {
            return;
        }
    }
}
