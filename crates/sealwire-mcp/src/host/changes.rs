//! What any of a server's processes has changed in its lists.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use super::server::{Event, Server};
use crate::limits::QUEUE_MESSAGES_MAX;

pub struct Changes {
    events: broadcast::Sender<Event>,
    /// The process that last changed. Review must show its text, so it lists while it runs.
    latest: Mutex<Weak<Server>>,
}

impl Changes {
    pub fn new() -> Self {
        Self { events: broadcast::channel(QUEUE_MESSAGES_MAX).0, latest: Mutex::default() }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// With an empty `feature`, clients are told only if their lists turn out to differ.
    pub fn report(&self, server: Weak<Server>, feature: &'static str) {
        *self.latest.lock() = server;
        self.events.send(Event::Changed(feature)).ok();
    }

    pub fn stop(&self) {
        self.events.send(Event::Stopped).ok();
    }

    pub fn is_latest(&self, server: &Server) -> bool {
        std::ptr::eq(self.latest.lock().as_ptr(), server)
    }

    /// Reports what one process announces, until it stops.
    pub async fn follow(
        self: Arc<Self>,
        server: Weak<Server>,
        mut events: broadcast::Receiver<Event>,
    ) {
        loop {
            match events.recv().await {
                Ok(Event::Changed(feature)) => self.report(server.clone(), feature),
                Ok(Event::Updated(_)) => {}
                Err(RecvError::Lagged(_)) => self.report(server.clone(), ""),
                Ok(Event::Stopped) | Err(RecvError::Closed) => break,
            }
        }
        if self.latest.lock().ptr_eq(&server) {
            self.events.send(Event::Changed("")).ok();
        }
    }
}
