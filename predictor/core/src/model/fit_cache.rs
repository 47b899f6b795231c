//! Fits that are made when a forecast first needs them, and kept until the next attempt is learned.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// The most recently made come first. `None` means that no fit is better than none.
#[derive(Debug, Serialize, Deserialize)]
pub struct FitCache<Key, Fit>(Mutex<Entries<Key, Fit>>);

type Entries<Key, Fit> = Vec<(Key, Option<Arc<Fit>>)>;

impl<Key, Fit> FitCache<Key, Fit> {
    /// Returns the fit for `key`, which is made if it is not among the last `capacity`.
    pub fn get(
        &self,
        key: Key,
        capacity: usize,
        fit: impl FnOnce(&Key) -> Option<Fit>,
    ) -> Option<Arc<Fit>>
    where
        Key: PartialEq,
    {
        let mut entries = self.entries();
        if let Some((_, known)) = entries.iter().find(|(own, _)| *own == key) {
            return known.clone();
        }
        let made = fit(&key).map(Arc::new);
        entries.truncate(capacity - 1);
        entries.reserve_exact(1);
        entries.insert(0, (key, made.clone()));
        made
    }

    fn entries(&self) -> MutexGuard<'_, Entries<Key, Fit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Key, Fit> Default for FitCache<Key, Fit> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Clone, Fit> Clone for FitCache<Key, Fit> {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.entries().clone()))
    }
}
