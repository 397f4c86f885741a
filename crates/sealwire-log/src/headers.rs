//! What the index keeps of an entry for queries: its envelopes' headers, and its verdicts and
//! outcomes. It has nothing that can be erased.

use std::hash::Hash;

use bytes::Bytes;
use foldhash::HashMap;
use sealwire_proto::burst::Burst;
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Link;
use sealwire_proto::history::Update;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Capability, Digest, Identity, Position, Time, wire_enum, wire_struct, words};
use uuid::Uuid;

use crate::error::{LogError, Result};

words!(
    /// An envelope's kind, without what goes with it.
    EnvelopeKind, "a kind of envelope" {
    /// It asks a handler to run, and may want no reply.
    0 => Request "request",
    /// A request's last reply, or a part ahead of it.
    1 => Reply "reply",
    /// It stops a request.
    2 => Cancel "cancel",
    /// Fresh grants for a running call.
    3 => Renew "renew",
    /// It takes back a grant, a task or an identity's authority.
    4 => Revoke "revoke",
});

impl From<&Kind> for EnvelopeKind {
    fn from(kind: &Kind) -> Self {
        match kind {
            Kind::Request { .. } => Self::Request,
            Kind::Reply { .. } => Self::Reply,
            Kind::Cancel(_) => Self::Cancel,
            Kind::Renew(_) => Self::Renew,
            Kind::Revoke(_) => Self::Revoke,
        }
    }
}

#[derive(Default)]
pub(crate) struct Headers {
    pub content: Content,
    pub updates: Vec<Update>,
}
wire_struct!(Headers { content, updates });

#[derive(Default)]
pub(crate) enum Content {
    #[default]
    Nothing,
    Burst(Box<Envelopes>),
    Garbled {
        time: Time,
        carrier: Identity,
        digest: Digest,
    },
    /// Each run of erased payloads, by its first position and its length, in rising order.
    Erased(Vec<(Position, u16)>),
}
wire_enum!(Content {
    0 => Nothing,
    1 => Burst(envelopes),
    2 => Garbled { time, carrier, digest },
    3 => Erased(runs),
});

/// A burst. What its envelopes share is in tables, and is named by its place there.
pub(crate) struct Envelopes {
    pub time: Time,
    pub sender: u32,
    pub receiver: u32,
    /// `None` if it was sent.
    pub carrier: Option<u32>,
    pub first_sequence: u64,
    first_deadline: Time,
    pub identities: Vec<Identity>,
    /// A parent comes before its children.
    pub grants: Vec<Grant>,
    pub scopes: Vec<Scope>,
    pub headers: Vec<Header>,
}
wire_struct!(Envelopes {
    time,
    sender,
    receiver,
    carrier,
    first_sequence,
    first_deadline,
    identities,
    grants,
    scopes,
    headers
});

pub(crate) struct Grant {
    pub digest: Digest,
    pub parent: Option<u32>,
    pub root: u32,
    pub principal: Option<String>,
}
wire_struct!(Grant { digest, parent, root, principal });

pub(crate) struct Scope {
    pub originator: u32,
    pub task: Uuid,
    pub capability: Capability,
    pub grant: Option<u32>,
}
wire_struct!(Scope { originator, task, capability, grant });

pub(crate) struct Header {
    pub scope: u32,
    pub kind: EnvelopeKind,
    pub digest: Digest,
    /// The bits in which it differs from the burst's first, which are few.
    deadline: u64,
    /// As it was when this was indexed.
    pub payload_bytes: Option<u32>,
    pub about: Option<Position>,
    pub extras: Option<Box<Extras>>,
}
wire_struct!(Header { scope, kind, digest, deadline, payload_bytes, about, extras });

pub(crate) struct Extras {
    pub key: Option<String>,
    pub cause: Option<Digest>,
    /// The delegated chains and the approvals.
    pub attached: Vec<u32>,
}
wire_struct!(Extras { key, cause, attached });

impl Headers {
    pub fn of(number: u64, entry: &Entry) -> Self {
        let content = match entry.event() {
            Event::Received(it) => {
                Envelopes::of(entry, &it.burst, Some(it.carrier), &it.judgement.about)
            }
            Event::Sent(sent) => Envelopes::of(entry, &sent.burst, None, &sent.about),
            &Event::Garbled { carrier, digest, .. } => {
                Content::Garbled { time: entry.time(), carrier, digest }
            }
            Event::Erased { payloads } => Content::Erased(runs(payloads)),
            _ => Content::Nothing,
        };
        Self { content, updates: Update::all_in(number, entry) }
    }

    /// Appends nothing for an entry that concerns no envelope.
    pub fn write(&self, out: &mut Vec<u8>) {
        if !matches!(self.content, Content::Nothing) || !self.updates.is_empty() {
            self.put(out);
        }
    }

    pub fn read(bytes: &Bytes) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        Self::decode(bytes).map_err(|why| LogError::IndexDamaged(format!("its headers: {why}")))
    }
}

fn runs(payloads: &[(u64, Vec<u16>)]) -> Vec<(Position, u16)> {
    let mut runs = Vec::new();
    for (number, indices) in payloads {
        for run in indices.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
            runs.push((Position::new(*number, run[0].into()), run.len() as u16));
        }
    }
    runs.sort_unstable();
    runs
}

/// Items in the order of their first use.
struct Table<K, T> {
    items: Vec<T>,
    places: HashMap<K, u32>,
}

impl<K: Eq + Hash, T> Table<K, T> {
    fn new() -> Self {
        Self { items: Vec::new(), places: HashMap::default() }
    }

    fn place(&mut self, key: K, item: impl FnOnce() -> T) -> u32 {
        *self.places.entry(key).or_insert_with(|| {
            self.items.push(item());
            self.items.len() as u32 - 1
        })
    }
}

struct Tables {
    identities: Table<Identity, Identity>,
    grants: Table<Digest, Grant>,
}

impl Tables {
    fn identity(&mut self, identity: Identity) -> u32 {
        self.identities.place(identity, || identity)
    }

    fn grant(&mut self, link: &Link) -> u32 {
        let digest = link.digest();
        if let Some(&place) = self.grants.places.get(&digest) {
            return place;
        }
        let parent = link.parent().map(|parent| self.grant(parent));
        let root = self.identity(link.root());
        let principal = link.principal().map(String::from);
        self.grants.place(digest, || Grant { digest, parent, root, principal })
    }
}

impl Envelopes {
    fn of(
        entry: &Entry,
        burst: &Burst,
        carrier: Option<Identity>,
        about: &[Option<Position>],
    ) -> Content {
        let mut tables = Tables { identities: Table::new(), grants: Table::new() };
        let scopes = burst.scopes().iter().map(|scope| Scope {
            originator: tables.identity(scope.task.originator),
            task: scope.task.uuid,
            capability: scope.capability.clone(),
            grant: scope.chain.as_deref().map(|link| tables.grant(link)),
        });
        let scopes = scopes.collect();
        let is_stored = !matches!(entry.event(), Event::Sent(sent) if sent.answers_auditor());
        let first_deadline = burst.message(0).map_or(Time(0), |first| first.envelope.deadline);
        let mut headers = Vec::with_capacity(burst.count());
        for (message, &about) in burst.messages().zip(about) {
            let extras = message.envelope.extras.as_ref().map(|extras| {
                let attached = message.delegated().chain(message.approvals());
                let attached = attached.map(|chain| tables.grant(chain)).collect();
                Box::new(Extras { key: extras.key.clone(), cause: extras.cause, attached })
            });
            let payload = message.payload_ref().filter(|_| is_stored);
            headers.push(Header {
                scope: burst.scope_index(message.index).into(),
                kind: (&message.envelope.kind).into(),
                digest: message.digest(),
                deadline: message.envelope.deadline.0 ^ first_deadline.0,
                payload_bytes: payload.map(|payload| payload.data.len() as u32),
                about,
                extras,
            });
        }
        Content::Burst(Box::new(Self {
            time: entry.time(),
            sender: tables.identity(burst.route.sender),
            receiver: tables.identity(burst.route.receiver),
            carrier: carrier.map(|carrier| tables.identity(carrier)),
            first_sequence: burst.first_sequence,
            first_deadline,
            identities: tables.identities.items,
            grants: tables.grants.items,
            scopes,
            headers,
        }))
    }

    pub fn identity(&self, place: u32) -> Identity {
        self.identities[place as usize]
    }

    pub fn grant_of(&self, scope: &Scope) -> Option<&Grant> {
        scope.grant.map(|place| &self.grants[place as usize])
    }

    pub fn deadline(&self, header: &Header) -> Time {
        Time(header.deadline ^ self.first_deadline.0)
    }
}
