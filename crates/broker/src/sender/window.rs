//! How much a leader may send before the follower has answered.

use std::time::{Duration, Instant};

/// A follower that takes this much longer than two round trips to answer has stalled. Whatever it was sent meanwhile
/// would only wait in buffers, where it would outlive a leader that never committed it.
const PATIENCE: Duration = Duration::from_millis(150);

pub(super) struct Window {
    capacity: usize,
    sent_bytes: usize,
    received_bytes: usize,
    /// Since when some records have gone unanswered, and the follower has said nothing.
    waiting_since: Option<Instant>,
    round_trip: Duration,
}

impl Window {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, sent_bytes: 0, received_bytes: 0, waiting_since: None, round_trip: Duration::ZERO }
    }

    /// The bytes of records that may be sent now. The last piece may go beyond them.
    pub(super) fn room(&self, now: Instant) -> usize {
        match self.waiting_since {
            Some(since) if now - since > PATIENCE + 2 * self.round_trip => 0,
            _ => self.capacity.saturating_sub(self.sent_bytes.saturating_sub(self.received_bytes)),
        }
    }

    pub(super) fn handle_sent(&mut self, now: Instant, bytes: usize) {
        self.sent_bytes += bytes;
        self.waiting_since = self.waiting_since.or((bytes > 0).then_some(now));
    }

    /// The follower has received this many bytes in all. `round_trip` is given if that answers a further frame.
    pub(super) fn handle_answer(&mut self, now: Instant, received_bytes: usize, round_trip: Option<Duration>) {
        (self.received_bytes, self.round_trip) = (received_bytes, round_trip.unwrap_or(self.round_trip));
        self.waiting_since = (received_bytes < self.sent_bytes).then_some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_closes_when_it_is_full_and_when_the_follower_stalls() {
        let (mut window, start, far) = (Window::new(100), Instant::now(), Duration::from_secs(1));
        window.handle_sent(start, 60);
        assert_eq!([start + PATIENCE, start + 2 * PATIENCE].map(|now| window.room(now)), [40, 0]);

        window.handle_answer(start + far, 60, Some(far));
        assert_eq!(window.room(start + 100 * far), 100);
        window.handle_sent(start + far, 30);
        assert_eq!(window.room(start + 3 * far), 70, "a distant follower is given longer");
        window.handle_sent(start + far, 90);
        assert_eq!(window.room(start + far), 0);
    }
}
