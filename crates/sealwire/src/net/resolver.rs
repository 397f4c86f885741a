//! Looking up names.
//!
//! The system's look-up blocks and cannot be stopped. So each has a thread of its own, for which no
//! runtime waits as it ends, and whoever asks for a name meanwhile shares the answer.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

/// An answer that came after its askers gave up serves the next one, for this long.
const LATE_ANSWER_KEPT: Duration = Duration::from_secs(10);

type LookUp = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

#[derive(Clone)]
struct Answer {
    found: Result<Vec<SocketAddr>, String>,
    came: Instant,
}

pub struct Resolver {
    look_up: Arc<LookUp>,
    asked: Mutex<HashMap<String, watch::Receiver<Option<Answer>>>>,
}

impl Resolver {
    pub fn system() -> Self {
        Self::new(Arc::new(|name| Ok(name.to_socket_addrs()?.collect())))
    }

    pub fn new(look_up: Arc<LookUp>) -> Self {
        Self { look_up, asked: Mutex::default() }
    }

    /// IPv4 comes first. It may never return.
    pub async fn resolve(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        if let Ok(address) = name.parse() {
            return Ok(vec![address]);
        }
        let mut asked = self.ask(name).map_err(|error| error.to_string())?;
        let answer = asked.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        self.asked.lock().retain(|_, other| !other.same_channel(&asked));
        let mut found = answer.ok_or("the look-up failed")?.found?;
        found.sort_by_key(SocketAddr::is_ipv6);
        Ok(found)
    }

    fn ask(&self, name: &str) -> io::Result<watch::Receiver<Option<Answer>>> {
        let mut asked = self.asked.lock();
        let is_fresh = |answer: &Answer| answer.came.elapsed() < LATE_ANSWER_KEPT;
        asked.retain(|_, answer| answer.borrow().as_ref().is_none_or(is_fresh));
        if let Some(answer) = asked.get(name) {
            return Ok(answer.clone());
        }
        let (tell, answer) = watch::channel(None);
        let look_up = self.look_up.clone();
        let wanted = name.to_owned();
        std::thread::Builder::new().name("sealwire-lookup".into()).spawn(move || {
            let found = look_up(&wanted).map_err(|error| error.to_string());
            tell.send_replace(Some(Answer { found, came: Instant::now() }));
        })?;
        asked.insert(name.into(), answer.clone());
        Ok(answer)
    }
}
