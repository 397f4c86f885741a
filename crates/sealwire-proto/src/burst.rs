//! Envelopes under one seal, as they travel and are stored.

mod arrival;
mod builder;
mod some;

use bytes::Bytes;
use sha2::{Digest as _, Sha256};

pub use arrival::Arrival;
pub(crate) use arrival::Opened;
pub use builder::{BurstBuilder, Unsealed};

use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::envelope::{Envelope, Kind, Lane, RequestId, Scope};
use crate::grant::bundle::Bundle;
use crate::grant::{Chain, Grant};
use crate::limits::BURST_ENVELOPES_MAX;
use crate::merkle::{self, LEAF_PREFIX};
use crate::payload::{PayloadRef, Salt, Section};
use crate::revocation::Revoked;
use crate::seal::{Seal, Statements};
use crate::{Digest, Identity, Payload, Time, Verifier, Version, wire_struct};

/// The header fields that all envelopes of a burst share.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub version: Version,
    pub sender: Identity,
    pub receiver: Identity,
    pub lane: Lane,
    pub time: Time,
}
wire_struct!(Route { version, sender, receiver, lane, time });

/// Consecutively numbered envelopes of one lane, with their grants, under one seal.
#[derive(Debug)]
pub struct Burst {
    pub route: Route,
    pub first_sequence: u64,
    scopes: Vec<Scope>,
    /// Each with the index of its scope.
    envelopes: Vec<(u16, Envelope)>,
    digests: Vec<Digest>,
    grants: Bundle,
    seal: Seal,
    bytes: Bytes,
    payloads: Section,
}

/// One envelope of a burst.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub burst: &'a Burst,
    pub index: usize,
    pub scope: &'a Scope,
    pub envelope: &'a Envelope,
}

impl Burst {
    pub fn count(&self) -> usize {
        self.envelopes.len()
    }

    pub(crate) fn last_sequence(&self) -> u64 {
        self.first_sequence + (self.count() as u64 - 1)
    }

    #[inline]
    pub fn message(&self, index: usize) -> Option<Message<'_>> {
        let (scope, envelope) = self.envelopes.get(index)?;
        Some(Message { burst: self, index, scope: &self.scopes[usize::from(*scope)], envelope })
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        (0..self.count()).filter_map(|index| self.message(index))
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Which of [`scopes`](Self::scopes) the envelope at `index` has.
    #[inline]
    pub fn scope_index(&self, index: usize) -> u16 {
        self.envelopes[index].0
    }

    /// Every link that the burst carries.
    pub fn grants(&self) -> impl Iterator<Item = &crate::grant::Link> {
        self.grants.links()
    }

    /// The envelopes' digests, which are the leaves under the seal.
    pub fn digests(&self) -> &[Digest] {
        &self.digests
    }

    pub fn seal(&self) -> &Seal {
        &self.seal
    }

    /// The encoding, without the payloads.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn payloads(&self) -> &Section {
        &self.payloads
    }

    /// The bytes that it takes in memory, about. Its grants count as rebuilt, which can be many times
    /// their encoding.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.grants.size() + self.payloads.bytes().len()
    }

    pub fn last_deadline(&self) -> Time {
        self.envelopes.iter().map(|(_, envelope)| envelope.deadline).max().unwrap_or_default()
    }

    /// Whether the seals on the envelopes, grants and notices are valid, and each payload that is
    /// still here matches its commitment.
    pub fn is_authentic(&self, verifier: &Verifier) -> bool {
        let is_intact = |message: Message<'_>| {
            self.payloads.slot(message.index).is_none_or(|(salts, data)| {
                let payload = PayloadRef { kind: message.envelope.payload_type, data };
                payload.commitment(&salts[0]) == message.envelope.commitment
            })
        };
        let has_true_notice = |message: Message<'_>| match (
            &message.envelope.extras().notice,
            &message.envelope.kind,
        ) {
            (Some(notice), Kind::Revoke(target)) => notice.is_signed(target, verifier),
            _ => true,
        };
        verifier.is_sealed(&self.seal)
            && self.messages().all(|message| is_intact(message) && has_true_notice(message))
            && verifier.are_sealed(self.grants())
    }

    pub(crate) fn set_payloads(&mut self, section: Bytes) -> Result<(), Malformed> {
        self.payloads = Section::parse(section, self.count())?;
        Ok(())
    }

    fn read(reader: &mut Reader<'_>, parsed: Option<&Verifier>) -> Result<Self, Malformed> {
        let (burst, bytes) = reader.spanned(|reader| Self::read_fields(reader, parsed))?;
        Ok(Self { bytes, ..burst })
    }

    fn read_fields(reader: &mut Reader<'_>, parsed: Option<&Verifier>) -> Result<Self, Malformed> {
        reader.fields(6)?;
        let (route, first_sequence): (Route, u64) = (reader.read()?, reader.read()?);
        let grants = Bundle::take(reader, parsed)?;
        let scopes = take_scopes(reader, &grants)?;
        let envelopes: Vec<(u16, Envelope)> = reader.list(BURST_ENVELOPES_MAX)?;
        if envelopes.is_empty() || first_sequence.checked_add(envelopes.len() as u64).is_none() {
            return Err(Malformed("a burst is empty, or its numbers overflow"));
        }
        // Scopes come in order of first use, so the log holds none that nobody signed.
        let mut used = 0;
        for (scope, envelope) in &envelopes {
            let scope = usize::from(*scope);
            if scope > used || scope >= scopes.len() || !route.lane.stream.carries(&envelope.kind) {
                return Err(Malformed("an envelope has the wrong scope or stream"));
            }
            used += usize::from(scope == used);
            envelope.check_fields(&scopes[scope], &route.sender)?;
        }
        let extras = envelopes.iter().filter_map(|(_, envelope)| envelope.extras.as_deref());
        let attached =
            extras.flat_map(|extras| extras.grants.iter().chain(&extras.approvals)).copied();
        grants.check_named(scopes.iter().filter_map(Scope::chain_digest).chain(attached))?;
        if used < scopes.len() {
            return Err(Malformed("a scope is not used"));
        }
        let digests = digests(&route, first_sequence, &scopes, &envelopes);
        let seal = Seal {
            statements: Statements::Envelopes,
            signer: route.sender,
            size: digests.len() as u32,
            root: merkle::root(&digests),
            signature: reader.read()?,
        };
        let (bytes, payloads) = Default::default();
        Ok(Self {
            route,
            first_sequence,
            scopes,
            envelopes,
            digests,
            grants,
            seal,
            bytes,
            payloads,
        })
    }
}

fn take_scopes(reader: &mut Reader<'_>, grants: &Bundle) -> Result<Vec<Scope>, Malformed> {
    let count = reader.array()?.min(BURST_ENVELOPES_MAX + 1);
    let mut scopes = Vec::with_capacity(count);
    for _ in 0..count {
        reader.fields(3)?;
        let task = reader.read()?;
        let capability = reader.read()?;
        let chain = reader.read::<Option<Digest>>()?.map(|chain| grants.get(&chain).cloned());
        scopes.push(Scope { task, capability, chain: chain.transpose()? });
    }
    Ok(scopes)
}

/// Without the payloads, and checking no seal: for bytes from the log.
impl Wire for Burst {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Self::read(reader, None)
    }
}

/// A header is `[route, scope, sequence, envelope]`. This writes up to the scope.
fn put_header_start(out: &mut Vec<u8>, route: &Route) {
    put_array(out, 4);
    route.put(out);
}

fn digests(
    route: &Route,
    first: u64,
    scopes: &[Scope],
    envelopes: &[(u16, Envelope)],
) -> Vec<Digest> {
    // Most of a header is shared, so it is hashed once for the route and once for each scope.
    let mut buffer = Vec::with_capacity(256);
    put_header_start(&mut buffer, route);
    let routed = Sha256::new_with_prefix(LEAF_PREFIX).chain_update(&buffer);
    let start = |scope: &Scope| {
        buffer.clear();
        scope.put(&mut buffer);
        routed.clone().chain_update(&buffer)
    };
    let starts: Vec<_> = scopes.iter().map(start).collect();
    let digest = |(sequence, (scope, envelope)): (u64, &(u16, Envelope))| {
        buffer.clear();
        sequence.put(&mut buffer);
        envelope.put(&mut buffer);
        Digest(starts[usize::from(*scope)].clone().chain_update(&buffer).finalize().into())
    };
    (first..=u64::MAX).zip(envelopes).map(digest).collect()
}

impl<'a> Message<'a> {
    #[inline]
    pub fn digest(self) -> Digest {
        self.burst.digests[self.index]
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.burst.first_sequence + self.index as u64
    }

    pub fn request_id(self) -> RequestId {
        RequestId { digest: self.digest(), lane: self.burst.route.lane, sequence: self.sequence() }
    }

    /// The signed header, whose leaf hash is the digest.
    pub fn header(self) -> Vec<u8> {
        let mut header = Vec::new();
        put_header_start(&mut header, &self.burst.route);
        self.scope.put(&mut header);
        self.sequence().put(&mut header);
        self.envelope.put(&mut header);
        header
    }

    /// `None` once erased, or if it was never stored.
    #[inline]
    pub fn payload_ref(self) -> Option<PayloadRef<'a>> {
        let (_, data) = self.burst.payloads.slot(self.index)?;
        Some(PayloadRef { kind: self.envelope.payload_type, data })
    }

    /// `None` once erased, or if it was never stored.
    pub fn payload(self) -> Option<Payload> {
        self.burst.payloads.payload(self.index, self.envelope.payload_type)
    }

    /// Its payload's salt, unless that is gone.
    #[inline]
    pub fn salt(self) -> Option<&'a Salt> {
        self.burst.payloads.slot(self.index).map(|(salts, _)| &salts[0])
    }

    /// What it revokes and in whose name, if it is a revocation.
    pub fn revoked(self) -> Option<Revoked> {
        let Kind::Revoke(target) = &self.envelope.kind else { return None };
        let notice = self.envelope.extras().notice.as_ref();
        let signer = notice.map_or(self.burst.route.sender, |notice| notice.signer);
        Some(Revoked { target: **target, signer })
    }

    /// The bytes that its payload takes.
    pub fn size(self) -> usize {
        self.burst.payloads.slot_size(self.index)
    }

    /// The chains delegated to the receiver.
    pub fn delegated(self) -> impl Iterator<Item = &'a Chain> {
        self.attached(&self.envelope.extras().grants)
    }

    /// The delegated chains, with the salts that came with them.
    pub fn delegated_grants(self) -> impl Iterator<Item = Grant> {
        self.delegated().map(move |chain| {
            let mut rules = chain.ancestry().flat_map(|link| &link.terms().rules);
            let slot = self
                .burst
                .payloads
                .slot(self.index)
                .filter(|_| rules.any(|rule| rule.payload.is_some()));
            Grant::new(chain.clone(), slot.map_or_else(Vec::new, |(salts, _)| salts[1..].to_vec()))
        })
    }

    pub fn approvals(self) -> impl Iterator<Item = &'a Chain> {
        self.attached(&self.envelope.extras().approvals)
    }

    fn attached(self, digests: &'a [Digest]) -> impl Iterator<Item = &'a Chain> {
        digests.iter().filter_map(|digest| self.burst.grants.get(digest).ok())
    }
}
