//! A timer that is cheap to set again.

use std::pin::Pin;
use std::time::Instant;

use tokio::time::Sleep;

/// A timer for a deadline that is set for each request, and seldom reached. Setting or dropping a timer takes a lock
/// that all threads share, while moving one to a later time takes none.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub async fn sleep_until(&mut self, deadline: Instant) {
        // A timer rounds up to its next millisecond, which a fetch that asks for no wait should not have to see out.
        if crate::time::now() < deadline {
            let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline.into())));
            sleep.as_mut().reset(deadline.into());
            sleep.await;
        }
    }
}
