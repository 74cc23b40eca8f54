//! A lock that does not hold up a thread's sockets.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use raftsman_host::task::block_in_place;

/// A wait of this long is longer than any append or read holds the lock.
const SHORT_WAIT: Duration = Duration::from_millis(2);

/// A replica's lock. Truncation and deletion hold it while they wait for the disk, and a thread that serves sockets
/// hands those to another before it waits with them.
pub(super) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock_for(SHORT_WAIT).unwrap_or_else(|| block_in_place(|| self.0.lock()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;

    #[test]
    fn the_only_thread_serves_other_tasks_while_one_waits() {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let (lock, (sender, served)) = (Arc::new(Lock::new(())), mpsc::channel());
        let (wanted, _held) = (lock.clone(), lock.lock());
        runtime.spawn(async move {
            tokio::spawn(async move { sender.send(()) });
            drop(wanted.lock());
        });
        assert!(served.recv_timeout(Duration::from_secs(60)).is_ok());
    }
}
