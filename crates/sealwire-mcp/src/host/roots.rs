//! The roots of a server of the old era, which asks for them once and then keeps them.
//!
//! So a process has one set of roots, and serves only clients that have that set.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::rpc::Answer;

pub const LIST: &str = "roots/list";
pub const CHANGED: &str = "notifications/roots/list_changed";
/// How long a server has to ask, after its start or after it was told of a change.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it then has to act on the answer. Nothing in the protocol says when it has.
pub const SETTLE: Duration = Duration::from_millis(250);

pub struct Roots {
    /// Whether any process of this server has asked.
    is_wanted: Arc<AtomicBool>,
    /// Its clients' result for [`LIST`].
    own: Mutex<Option<String>>,
    /// What it got when it last asked. The outer `None` means that it has not.
    given: watch::Sender<Option<Option<String>>>,
}

impl Roots {
    pub fn new(is_wanted: Arc<AtomicBool>) -> Self {
        Self { is_wanted, own: Mutex::default(), given: watch::channel(None).0 }
    }

    pub fn get(&self) -> Option<String> {
        self.own.lock().clone()
    }

    pub fn set(&self, roots: Option<String>) {
        *self.own.lock() = roots;
    }

    /// For a new run of the process.
    pub fn forget_given(&self) {
        self.given.send_replace(None);
    }

    /// The answer to a request of the server's, if it is for roots and they are known.
    pub fn answer(&self, method: &str) -> Option<Answer> {
        if method != LIST {
            return None;
        }
        self.is_wanted.store(true, Ordering::Relaxed);
        self.given.send_replace(Some(self.get()));
        self.get().map(Ok)
    }

    pub fn has_asked(&self) -> bool {
        self.given.borrow().is_some()
    }

    pub fn are_given(&self) -> bool {
        *self.given.borrow() == Some(self.get())
    }

    /// Whether the server asks for them soon.
    pub async fn until_given(&self) -> bool {
        let (mut given, own) = (self.given.subscribe(), Some(self.get()));
        timeout(ASK_TIMEOUT, given.wait_for(|given| *given == own)).await.is_ok()
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let result: Value =
            serde_json::from_str(&self.get().unwrap_or_default()).unwrap_or_default();
        let folder =
            |root: &Value| url::Url::parse(root["uri"].as_str()?).ok()?.to_file_path().ok();
        result["roots"].as_array().into_iter().flatten().filter_map(folder).collect()
    }
}
