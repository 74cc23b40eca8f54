//! Bounds the searches that one node runs for its callers.

use std::sync::Arc;

use parking_lot::Mutex;
use tonic::Status;

/// A search whose matches are not read holds up to 16 MiB.
const MAX_SEARCHES: usize = 16;

/// The user of each search that is running.
#[derive(Clone, Default)]
pub(crate) struct Places(Arc<Mutex<Vec<String>>>);

/// Counts as one search until it is dropped.
pub(crate) struct Place {
    places: Places,
    user: String,
}

impl Places {
    /// A user gets a place only while it has fewer than are free, so that searches which wait for one user's quota keep no
    /// other user out.
    pub(crate) fn take(&self, user: &str) -> Result<Place, Status> {
        let mut users = self.0.lock();
        if users.iter().filter(|other| *other == user).count() >= MAX_SEARCHES - users.len() {
            let message = "this node is running as many of your searches as it may; try again, or ask another node";
            return Err(Status::resource_exhausted(message));
        }
        users.push(user.to_owned());
        Ok(Place { places: self.clone(), user: user.to_owned() })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut users = self.places.0.lock();
        let own = users.iter().position(|user| *user == self.user).expect("a place is listed until it is dropped");
        users.swap_remove(own);
    }
}
