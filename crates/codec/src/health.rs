//! What nodes tell each other of their health.

use raftsman_decisions::health::{Condition, DiskRoom, HealthNotice, Sickness};

use crate::{enums, structs};

structs! {
    Condition { logged_version, applied_version, disk_wait, disk_room, broker_wait, unanswered };
    HealthNotice { sick, has_stand_in, sick_followers, cuts };
}

enums! {
    DiskRoom { Ample, Low, Full }
    Sickness { DiskHung, Stalled, Unreachable, Behind, DiskFull }
}
