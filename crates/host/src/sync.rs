//! The locks that may be held while waiting for a disk. Any other lock must be released first.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

/// A wait of this long is longer than any work that does not wait for a disk holds a lock.
const SHORT_WAIT: Duration = Duration::from_millis(2);

/// A lock that tasks share with blocking jobs. A thread that serves sockets hands those to another before it waits for long.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

pub struct LockGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    #[cfg(feature = "simulated")]
    uninterrupted: Option<crate::simulated::jobs::Uninterrupted>,
}

/// A lock that only blocking jobs take.
#[derive(Debug, Default)]
pub struct JobLock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> LockGuard<'_, T> {
        Self::guard(self.0.try_lock_for(SHORT_WAIT).unwrap_or_else(|| self.wait()))
    }

    /// Takes the lock, unless its holder is waiting for a disk. It is for a task that has other work to go on with.
    #[inline]
    pub fn try_lock(&self) -> Option<LockGuard<'_, T>> {
        self.0.try_lock_for(SHORT_WAIT).map(Self::guard)
    }

    #[inline]
    fn guard(guard: MutexGuard<'_, T>) -> LockGuard<'_, T> {
        LockGuard {
            guard,
            #[cfg(feature = "simulated")]
            uninterrupted: Some(Default::default()),
        }
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, T> {
        #[cfg(feature = "async")]
        return tokio::task::block_in_place(|| self.0.lock());
        #[cfg(not(feature = "async"))]
        self.0.lock()
    }
}

impl<T> LockGuard<'_, T> {
    /// Releases the lock for as long as `work` runs.
    pub fn unlocked<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        #[cfg(feature = "simulated")]
        this.uninterrupted.take();
        let output = MutexGuard::unlocked(&mut this.guard, work);
        #[cfg(feature = "simulated")]
        this.uninterrupted.get_or_insert_default();
        output
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

impl<T> JobLock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        if_simulated!(simulated::jobs::retry(|| self.0.try_lock()));
        self.0.lock()
    }
}

#[cfg(all(test, feature = "async"))]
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
