//! Logs that a collector has begun to keep since the page was started.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sealwire::audit::Collection;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Newcomers(Arc<AtomicUsize>);

impl Newcomers {
    /// Each collection comes with how many of its logs the page reads.
    pub fn watch(collections: Vec<(Collection, usize)>) -> Self {
        let count = Arc::<AtomicUsize>::default();
        let shown = count.clone();
        // A database that cannot be read says so through each of its logs.
        let newer = |(collection, known): &(Collection, usize)| {
            collection.logs().map_or(0, |logs| logs.len().saturating_sub(*known))
        };
        std::thread::spawn(move || {
            while !collections.is_empty() {
                std::thread::sleep(INTERVAL);
                count.fetch_max(collections.iter().map(newer).sum(), Ordering::Relaxed);
            }
        });
        Self(shown)
    }

    pub fn warning(&self) -> Option<String> {
        let count = self.0.load(Ordering::Relaxed);
        (count > 0).then(|| {
            format!("The collector has logs that this page lacks (new: {count}); start it again.")
        })
    }
}
