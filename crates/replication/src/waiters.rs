//! The requests that wait for a replica to pass an offset, which Kafka keeps in a purgatory.

use std::collections::VecDeque;

use raftsman_ids::Offset;

/// Waiters in order of offset. Those that are resolved stay at the front until they are polled, so resolving one
/// allocates nothing.
#[derive(Debug)]
pub(crate) struct Waiters<W>(VecDeque<(Status, W)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Resolved { succeeded: bool },
    Awaiting(Offset),
}

impl<W> Waiters<W> {
    pub(crate) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(crate) fn add(&mut self, end: Offset, waiter: W) {
        let status = Status::Awaiting(end);
        self.0.insert(self.0.partition_point(|(other, _)| *other <= status), (status, waiter));
    }

    pub(crate) fn release_up_to(&mut self, reached: Offset) {
        self.resolve_up_to(reached, true);
    }

    pub(crate) fn fail_all(&mut self) {
        self.resolve_up_to(Offset(i64::MAX), false);
    }

    /// The next waiter that is resolved, and whether it succeeded.
    pub(crate) fn poll(&mut self) -> Option<(W, bool)> {
        let &(Status::Resolved { succeeded }, _) = self.0.front()? else { return None };
        self.0.pop_front().map(|(_, waiter)| (waiter, succeeded))
    }

    /// Forgets the waiters that have given up, and returns whether any other is still waiting.
    pub(crate) fn prune(&mut self, has_given_up: impl Fn(&W) -> bool) -> bool {
        self.0.retain(|(_, waiter)| !has_given_up(waiter));
        matches!(self.0.back(), Some((Status::Awaiting(_), _)))
    }

    fn resolve_up_to(&mut self, limit: Offset, succeeded: bool) {
        for (status, _) in self.0.iter_mut().take_while(|(status, _)| *status <= Status::Awaiting(limit)) {
            if let Status::Awaiting(_) = status {
                *status = Status::Resolved { succeeded };
            }
        }
    }
}
