//! Positions in logs, as leaders and followers tell each other of them.

use raftsman_ids::Removals;
use raftsman_replication::{DivergingEpoch, FetchPosition, LogPosition};

use crate::structs;

structs! {
    FetchPosition { leader_epoch, position, synced_end, log_start };
    LogPosition { end, last_epoch, reached_epoch };
    DivergingEpoch { epoch, end };
    Removals { end, id, compacted_end };
}
