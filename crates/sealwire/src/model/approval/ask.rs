//! An approval request as a call to an approver, and that call's answer.
//!
//! An ask travels under the grant of the call that it is about, and its payload names nothing that a
//! restart changes. So a step that is repeated joins the ask that it made before.

use std::time::Duration;

use sealwire_proto::admission::ask_key_prefix;
use sealwire_proto::burst::Message;
use sealwire_proto::cbor::Wire;
use sealwire_proto::extension::Extensions;
use sealwire_proto::grant::{Grant, Link};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::value::{ValueRef, View};
use sealwire_proto::{Capability, Digest, Identity, Payload};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, Bytes};

use super::ApprovalRequest;
use crate::Result;

/// Long enough to gather several approvals, and short enough that a forgotten one lapses.
pub const APPROVAL_TTL: Duration = Duration::from_hours(24);

pub struct Ask {
    pub request: ApprovalRequest,
    /// The key of the call, if its sender's node makes it as soon as it is approved.
    pub resumes: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<A> {
    receiver: Identity,
    capability: Capability,
    arguments: A,
    salt: ByteArray<16>,
    call: Digest,
    resumes: Option<String>,
}

/// No structured payload is a byte string, so one stands for an opaque payload.
#[derive(Serialize)]
#[serde(untagged)]
enum Arguments<'a> {
    Value(ValueRef<'a>),
    Opaque(&'a Bytes),
}

/// The reply to an ask. A denial ends it as `failed`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approval(Grant),
    Denied(String),
}

impl Ask {
    /// For the refused call with this key. `secret` is its sender's own.
    pub fn new(mut request: ApprovalRequest, key: &str, secret: Digest, goes_on: bool) -> Self {
        let step = ((request.task(), request.receiver), key.to_owned()).encode();
        let derive = |purpose: &[u8]| Digest::of(&[purpose, &secret.0, &step]);
        let is_exact = |link: &Link| {
            link.terms().rule_for(&request.capability).is_some_and(|(_, it)| it.payload.is_some())
        };
        // A grant for an exact payload has fixed the salt.
        if !request.grant.chain().ancestry().any(is_exact) {
            request.salt = derive(b"sealwire ask salt\0").0.as_chunks().0[0];
        }
        request.refused = Some(derive(b"sealwire ask call\0"));
        Self { request, resumes: goes_on.then(|| key.into()) }
    }

    /// Fails with words for its sender.
    pub fn read(message: Message<'_>) -> Result<Self, String> {
        let payload = message.payload().ok_or("its payload was erased")?;
        let fields = payload.decode::<Fields<serde::de::IgnoredAny>>();
        let fields = fields.ok_or("it is opaque")?.map_err(|error| error.to_string())?;
        let arguments = payload.view().as_value().and_then(|all| all.get("arguments"));
        let arguments = arguments.ok_or("it has no arguments")?;
        let chain = message.scope.chain.clone().ok_or("it has no grant")?;
        let request = ApprovalRequest {
            receiver: fields.receiver,
            capability: fields.capability,
            payload: match arguments.view() {
                Some(View::Bytes(bytes)) => Payload::bytes(payload.data().slice_ref(bytes)),
                _ => Payload::value(&arguments).map_err(|error| error.to_string())?,
            },
            salt: *fields.salt,
            grant: Grant::new(chain, Vec::new()),
            refused: Some(fields.call),
            unknown: Extensions::NONE,
        };
        Ok(Self { request, resumes: fields.resumes })
    }

    /// Whether its grant would allow the call once it is approved, as far as the grant alone shows.
    pub fn is_within_grant(&self) -> bool {
        let ApprovalRequest { receiver, capability, payload, salt, grant, .. } = &self.request;
        let salted = Grant::new(grant.chain().clone(), vec![*salt]);
        salted.check_rules(receiver, capability, payload.view()).is_ok()
    }

    pub fn payload(&self) -> Result<Payload> {
        let ApprovalRequest { receiver, capability, payload, salt, refused, .. } = &self.request;
        let opaque = Arguments::Opaque(Bytes::new(payload.data()));
        Ok(Payload::value(&Fields {
            receiver: *receiver,
            capability: capability.clone(),
            arguments: payload.view().as_value().map_or(opaque, Arguments::Value),
            salt: ByteArray::new(*salt),
            call: refused.unwrap_or_default(),
            resumes: self.resumes.clone(),
        })?)
    }

    /// The same at every approver. A new `round` asks again for approvals that have expired unused.
    pub fn key(&self, payload: &Payload, round: u64) -> String {
        let principal = self.request.grant.chain().principal().map(String::from).encode();
        let digest = Digest::of(&[&round.to_be_bytes(), &principal, payload.data()]);
        format!("{}{:.32}", ask_key_prefix(&self.request.sender()), digest.to_string())
    }

    /// Whether `approval` is `approver`'s yes to this very call.
    pub fn is_approved_by(&self, approver: &Identity, approval: &Grant) -> bool {
        let ApprovalRequest { capability, payload, salt, .. } = &self.request;
        let terms = approval.terms();
        terms.is_approval
            && terms.issuer == *approver
            && approval.salt_for(capability, payload.view()) == Some(*salt)
    }
}
