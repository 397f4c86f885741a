//! Sorting a server's messages, each to the request that it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire::TaskId;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{broadcast, mpsc, watch};

use super::decode;
use super::framing::{EDGE_BYTES, Frame};
use super::glimpse::{Glimpse, glimpse};
use super::roots::Roots;
use super::server::Event;
use crate::lenient;
use crate::limits::{QUEUE_MESSAGES_MAX, RESPONSE_BYTES_MAX};
use crate::links::{self, Recent};
use crate::names::LISTS;
use crate::rpc::{self, Fault, Message, Outlet};
use crate::{old_era, secrets};

/// What comes back for one request.
pub enum Heard {
    Progress(String),
    Log(usize, String),
    /// An old-era server's own request, with its id.
    Question(String, String),
    Response(String),
    /// No response will come, for this reason.
    Lost(String),
}

/// Where a server's messages arrive.
pub struct Inbox {
    open: Mutex<BTreeMap<u64, Open>>,
    events: broadcast::Sender<Event>,
    roots: Arc<Roots>,
    /// Why the connection has ended, once it has.
    end: watch::Sender<Option<String>>,
    /// The resources that results have linked to.
    pub links: Mutex<Recent<()>>,
}

/// The stream that a message came on.
#[derive(Clone, Copy)]
pub enum Source {
    /// One that all requests share.
    Shared,
    /// The response to this request.
    Post(u64),
    /// That, resumed. Some servers replay other requests' messages there too.
    Resumed(u64),
}

/// The task and the client that a call is for.
pub type Owner = (TaskId, super::pool::ClientId);

struct Open {
    /// `None` for the host's own requests.
    owner: Option<Owner>,
    heard: mpsc::Sender<Heard>,
}

impl Source {
    /// The request that a response with this id is for.
    fn answered(self, id: Option<u64>) -> Option<u64> {
        match self {
            Self::Shared => id,
            Self::Post(own) => Some(own),
            Self::Resumed(own) => id.or(Some(own)),
        }
    }
}

impl Inbox {
    pub fn new(events: broadcast::Sender<Event>, roots: Arc<Roots>) -> Self {
        let end = watch::channel(None).0;
        Self { open: Mutex::default(), events, roots, end, links: Mutex::default() }
    }

    /// Opens a request, which is a call if it has an `owner`.
    pub fn expect(&self, id: u64, owner: Option<Owner>) -> mpsc::Receiver<Heard> {
        let (heard, receiver) = mpsc::channel(QUEUE_MESSAGES_MAX);
        self.open.lock().insert(id, Open { owner, heard });
        receiver
    }

    /// Returns whether the request was still open.
    pub fn abandon(&self, id: u64) -> bool {
        self.open.lock().remove(&id).is_some()
    }

    pub fn end(&self) -> Option<String> {
        self.end.borrow().clone()
    }

    pub async fn closed(&self) {
        self.end.subscribe().wait_for(Option::is_some).await.ok();
    }

    /// Takes no more requests. Those that have a stream of their own may still be answered.
    pub fn retire(&self, why: &str) {
        self.end.send_if_modified(|end| end.is_none() && end.replace(why.into()).is_none());
    }

    /// Ends the connection, and every request on it.
    pub fn close(&self, why: &str) {
        self.retire(why);
        self.open.lock().clear();
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.open.lock().contains_key(&id)
    }

    pub fn open_requests(&self) -> usize {
        self.open.lock().len()
    }

    fn is_call(&self, id: u64) -> bool {
        self.open.lock().get(&id).is_some_and(|open| open.owner.is_some())
    }

    /// Ends one request with an error.
    pub fn refuse(&self, id: u64, fault: Fault) {
        self.finish(id, Heard::Response(secrets::mask_json(rpc::response("0", &Err(fault)))));
    }

    /// Ends one request whose outcome is unknown. The model may read `why`, so it quotes no server.
    pub fn fail(&self, id: u64, why: &str) {
        let outcome =
            if self.is_call(id) { "; the call may have run, and is not sent again" } else { "" };
        self.refuse(id, Fault::internal(format!("{why}{outcome}")));
    }

    /// Ends one request.
    pub fn finish(&self, id: u64, last: Heard) {
        if let Some(open) = self.open.lock().remove(&id) {
            open.heard.try_send(last).ok();
        }
    }

    /// Reads a child's standard output to its end.
    pub async fn read_lines(self: Arc<Self>, output: impl AsyncRead + Unpin, input: Outlet) {
        const PART_BYTES: usize = 64 << 10;
        let mut output = BufReader::with_capacity(PART_BYTES, output);
        let mut line = Frame::new(RESPONSE_BYTES_MAX);
        let mut part = Vec::new();
        loop {
            part.clear();
            let read = (&mut output).take(PART_BYTES as u64).read_until(b'\n', &mut part).await;
            let has_ended = !matches!(read, Ok(1..));
            line.push(&part);
            if has_ended || part.ends_with(b"\n") {
                let line = std::mem::replace(&mut line, Frame::new(RESPONSE_BYTES_MAX));
                for reply in self.receive(line, Source::Shared) {
                    input.try_send(reply).ok();
                }
            }
            if has_ended {
                return;
            }
        }
    }

    /// Takes one line, event or body. Returns what to say back at once. A response that cannot be read
    /// ends its own request, and anything else that cannot be read is noise.
    pub fn receive(&self, frame: Frame, source: Source) -> Vec<String> {
        let unreadable = |bytes: &[u8], why: &str| {
            if let Some(id) = self.owner(bytes, source) {
                self.fail(id, why);
            }
            Vec::new()
        };
        if frame.is_cut {
            return unreadable(&frame.bytes, &too_large());
        }
        let mut text = match String::from_utf8(frame.bytes) {
            Ok(text) => text,
            // A result would be passed on damaged. A descriptor is reviewed as it is served.
            Err(error) => match self.owner(error.as_bytes(), source) {
                Some(id) if self.is_call(id) => {
                    return unreadable(error.as_bytes(), "the server's answer is not UTF-8");
                }
                _ => String::from_utf8_lossy(error.as_bytes()).into(),
            },
        };
        // It goes on as one line. Valid JSON has these only between its tokens.
        text.truncate(text.trim_end().len());
        if text.contains('\n') || text.contains('\r') {
            text = text.replace(['\n', '\r'], " ");
        }
        if lenient::may_have_surrogates(&text) {
            text = lenient::mend(&text).into();
        }
        text = secrets::mask_json(text);
        if let Ok(message) = Message::parse(&text) {
            return Vec::from_iter(self.sort(&message, &text, source));
        }
        let recovered = decode::recover(&text);
        if recovered.is_empty() {
            return unreadable(text.as_bytes(), "the server's answer is not valid JSON");
        }
        // Quotation marks in the noise around them may have hidden their strings.
        let sort = |text: String| {
            let text = secrets::mask_json(text);
            self.sort(&Message::parse(&text).ok()?, &text, source)
        };
        recovered.into_iter().filter_map(sort).collect()
    }

    /// The request that an unreadable message answers, if it is a response.
    fn owner(&self, bytes: &[u8], source: Source) -> Option<u64> {
        let Glimpse::Response(id) = glimpse(bytes, EDGE_BYTES) else { return None };
        source.answered(id).or_else(|| self.only_call())
    }

    fn only_call(&self) -> Option<u64> {
        let open = self.open.lock();
        let mut calls = open.iter().filter(|(_, open)| open.owner.is_some());
        calls.next().filter(|_| calls.next().is_none()).map(|(id, _)| *id)
    }

    fn take_response(&self, message: &Message, text: &str, source: Source) {
        let code = message.error.as_ref().map(|fault| fault.code);
        // A log line may be JSON with an `id`.
        if message.jsonrpc.is_none() && message.result.is_none() && code.is_none() {
            return;
        }
        match source.answered(message.id.and_then(|id| decode::number(id.get()))) {
            Some(id) => {
                if let Some(result) = message.result.filter(|_| self.is_call(id)) {
                    for uri in links::in_result(result.get()) {
                        self.links.lock().insert(uri, ());
                    }
                }
                self.finish(id, Heard::Response(text.into()));
            }
            // A server that cannot parse a request does not know its id.
            None if code == Some(rpc::PARSE_ERROR) => {
                if let Some(id) = self.only_call() {
                    self.fail(id, "the server could not parse a request");
                }
            }
            None => {}
        }
    }

    /// Returns what to say back at once.
    fn sort(&self, message: &Message, text: &str, source: Source) -> Option<String> {
        let Some(method) = message.method.as_deref() else {
            self.take_response(message, text, source);
            return None;
        };
        let stream = match source {
            Source::Shared => None,
            Source::Post(id) | Source::Resumed(id) => Some(id),
        };
        let text = text.to_owned();
        match (method, message.id.map(|id| id.get().to_owned()).filter(|id| id != "null")) {
            (method, Some(id)) => {
                let answer = match old_era::server::answer_at_once(method)
                    .or_else(|| self.roots.answer(method))
                {
                    Some(answer) => answer,
                    None if self.deliver(stream, Heard::Question(id.clone(), text.clone())) => {
                        return None;
                    }
                    None => Err(Fault::internal("this request belongs to no one client's call")),
                };
                return Some(rpc::response(&id, &answer));
            }
            ("notifications/progress", None) => {
                let id = decode::number(&message.params().get("progressToken")?.to_string())?;
                self.deliver(Some(id), Heard::Progress(text));
            }
            (old_era::ELICITATION_COMPLETE, None) => {
                self.deliver(stream, Heard::Progress(text));
            }
            ("notifications/message", None) => {
                self.deliver(
                    stream,
                    Heard::Log(rpc::severity(message.params().get("level")?)?, text),
                );
            }
            ("notifications/resources/updated", None) => {
                drop(self.events.send(Event::Updated(text)))
            }
            (method, None) => {
                let feature =
                    method.strip_prefix("notifications/")?.strip_suffix("/list_changed")?;
                let list = LISTS.iter().find(|list| list.feature == feature)?;
                self.events.send(Event::Changed(list.feature)).ok();
            }
        }
        None
    }

    /// On stdio a message need not say which call it is about. It goes to the newest call if all have
    /// one owner, and otherwise to none, so that no principal or client gets another's.
    fn deliver(&self, id: Option<u64>, heard: Heard) -> bool {
        let open = self.open.lock();
        let mut calls = open.values().rev().filter(|call| call.owner.is_some());
        let call = match id {
            Some(id) => open.get(&id).filter(|call| call.owner.is_some()),
            None => calls.next().filter(|newest| calls.all(|call| call.owner == newest.owner)),
        };
        // The last place is kept for the response.
        call.is_some_and(|call| call.heard.capacity() > 1 && call.heard.try_send(heard).is_ok())
    }
}

pub fn too_large() -> String {
    format!("the server's answer is over {} MiB", RESPONSE_BYTES_MAX >> 20)
}
