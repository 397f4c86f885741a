//! A client's JSON-RPC batch, which only 2025-03-26 has. Each request in it is checked by itself.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::client::Session;
use crate::front::{Asked, InFlight, Incoming};
use crate::limits::REQUESTS_AT_ONCE;
use crate::rpc::{self, Fault, INVALID_REQUEST, Message, Outlet, PARSE_ERROR};

const VERSION: &str = "2025-03-26";

pub struct Batch(Vec<Result<Incoming, (String, Fault)>>);

pub fn is_batch(text: &str) -> bool {
    text.trim_start().starts_with('[')
}

pub fn is_response(text: &str) -> bool {
    Message::parse(text).is_ok_and(|message| message.method.is_none())
}

impl Batch {
    pub fn parse(session: &Session, text: &str) -> Result<Self, Fault> {
        if session.version != VERSION {
            let problem = format!("only {VERSION} has batches; send one message at a time");
            return Err(Fault::new(INVALID_REQUEST, problem));
        }
        let messages: Vec<&RawValue> =
            serde_json::from_str(text).map_err(|error| Fault::new(PARSE_ERROR, error))?;
        if !(1..=REQUESTS_AT_ONCE).contains(&messages.len()) {
            let problem = format!("a batch has 1 to {REQUESTS_AT_ONCE} messages");
            return Err(Fault::new(INVALID_REQUEST, problem));
        }
        Ok(Self(messages.iter().map(|message| Incoming::parse(message.get())).collect()))
    }

    pub fn requests(&self) -> impl Iterator<Item = &Asked> {
        self.0.iter().filter_map(|message| match message {
            Ok(Incoming::Request(asked)) => Some(asked),
            _ => None,
        })
    }

    /// The responses go to `out` as one array, and all else as it comes. Returns whether any is due.
    pub fn start(self, session: &Arc<Session>, running: &InFlight, out: Outlet) -> bool {
        let (gathered, mut messages) = rpc::outlet();
        let mut responses = Vec::new();
        let mut is_due = false;
        for message in self.0 {
            let started = match message {
                Ok(Incoming::Notification(method, params)) => {
                    running.handle_notification(&method, &params);
                    continue;
                }
                Ok(Incoming::Response(id, answer)) => {
                    session.answered(&id, answer);
                    continue;
                }
                Ok(Incoming::Request(asked)) if asked.version().is_some() => {
                    Err((asked.id, Fault::new(INVALID_REQUEST, "that version has no batches")))
                }
                Ok(Incoming::Request(asked)) => {
                    let id = asked.id.clone();
                    let work = session.clone().handle(asked, gathered.clone());
                    running.start(id.clone(), gathered.clone(), work).map_err(|fault| (id, fault))
                }
                Err(refusal) => Err(refusal),
            };
            is_due = true;
            responses.extend(started.err().map(|(id, fault)| rpc::response(&id, &Err(fault))));
        }
        // This ends once each request has been answered or cancelled.
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                match is_response(&message) {
                    true => responses.push(message),
                    false => drop(out.send(message).await),
                }
            }
            if !responses.is_empty() {
                out.send(format!("[{}]", responses.join(","))).await.ok();
            }
        });
        is_due
    }
}
