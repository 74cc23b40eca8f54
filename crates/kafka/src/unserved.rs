//! The warning about a request whose API or version is not served. Its client sees only a closed connection.

use std::collections::HashSet;
use std::net::IpAddr;

use parking_lot::Mutex;
use raftsman_wire::Unserved;
use tracing::warn;

/// Clients choose their own ids, so only this many are warned of while a node runs.
const MAX_WARNINGS: usize = 1000;

/// Warns once of each client's use of each version, since clients try again without end.
#[derive(Default)]
pub(crate) struct UnservedLog(Mutex<HashSet<String>>);

impl UnservedLog {
    pub(crate) fn warn(&self, request: &Unserved, host: IpAddr) {
        let line = format!("closing the connection of client {:?} at {host}: {request}", request.client_id);
        let mut warned = self.0.lock();
        if warned.len() < MAX_WARNINGS && warned.insert(line.clone()) {
            drop(warned);
            warn!("{line}");
        }
    }
}
