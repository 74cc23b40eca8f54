//! The identity of a producer, which both transactions and transactional offset commits carry.

use raftsman_ids::{ProducerEpoch, ProducerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl ProducerIdAndEpoch {
    pub(crate) fn first(id: ProducerId) -> Self {
        Self { id, epoch: ProducerEpoch(0) }
    }

    pub(crate) fn in_next_epoch(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }

    /// Whether a producer may be given this epoch. The highest is held back, so that one is always left to fence with.
    pub(crate) fn is_usable(self) -> bool {
        self.epoch.0 < i16::MAX
    }
}
