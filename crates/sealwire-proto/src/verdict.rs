//! What a receiver decided about an envelope, and what came of an admitted request.

use std::time::Duration;

use crate::cbor::{Malformed, Reader, Wire};
use crate::limits::NAME_BYTES_MAX;
use crate::{wire_struct, words};

words!(
    /// A verdict's stable code. Refusals are listed in the order in which they are checked.
    #[non_exhaustive]
    Code, "a verdict" {
    /// It passed every check.
    0 => Admitted "admitted",
    /// It is not the one encoding of a valid burst.
    1 => Malformed "malformed",
    /// It is over one of the protocol's limits.
    2 => TooLarge "too_large",
    /// The receiver does not know its version of the protocol, or an extension that it must.
    3 => UnsupportedVersion "unsupported_version",
    /// A seal is not its signer's, or a payload does not match its commitment.
    4 => BadSignature "bad_signature",
    /// It is addressed to another identity.
    5 => WrongReceiver "wrong_receiver",
    /// Authentic bytes, brought by someone other than their signer.
    6 => Replay "replay",
    /// This envelope, or its task's idempotency key, came before. The first verdict stands.
    7 => Retry "retry",
    /// Its sequence number or idempotency key was used for something else.
    8 => Conflict "conflict",
    /// The receiver does not trust the chain's root for this capability.
    9 => UntrustedRoot "untrusted_root",
    /// A grant does not follow from its parent.
    10 => BrokenChain "broken_chain",
    /// A grant is not held by the one that must hold it.
    11 => WrongHolder "wrong_holder",
    /// A grant is not bound to the envelope's task.
    12 => WrongTask "wrong_task",
    /// A grant of the chain, its task or one of its holders has been revoked.
    13 => Revoked "revoked",
    /// A grant's expiry or the request's deadline has passed.
    14 => Expired "expired",
    /// A grant or the envelope starts further ahead than clocks may differ.
    15 => NotYetValid "not_yet_valid",
    /// The deadline is more than 30 days away.
    16 => DeadlineTooFar "deadline_too_far",
    /// A link has no rule for this capability.
    17 => NotGranted "not_granted",
    /// A rule holds only at another receiver.
    18 => WrongAudience "wrong_audience",
    /// The arguments are not what a rule allows.
    19 => ConstraintFailed "constraint_failed",
    /// The idempotency key is bound to a request whose payloads were erased.
    20 => Erased "erased",
    /// A rule asks for more approvals than came with it.
    21 => ApprovalRequired "approval_required",
    /// A use count, a budget or an approval is spent.
    22 => Exhausted "exhausted",
    /// The receiver's log was restored or begun anew, so it cannot know what is left of an older
    /// grant, or whether that was revoked.
    23 => LogReset "log_reset",
    /// It is authorized, but nothing at the receiver serves the capability.
    24 => NoHandler "no_handler",
    /// A reply, cancel or renewal names no request that its signer is party to.
    25 => UnknownRequest "unknown_request",
});

words!(
    /// What came of an admitted request.
    Outcome, "an outcome" {
    /// The handler returned a result.
    0 => Done "done",
    /// The handler returned an error, or panicked.
    1 => Failed "failed",
    /// A cancel, a revocation, an expiry or the deadline stopped it, before its handler began or
    /// after.
    2 => Cancelled "cancelled",
    /// The node stopped while the handler ran, so it may have had its effects, or some.
    3 => Interrupted "interrupted",
});

words!(
    /// Why a request was `cancelled`.
    #[non_exhaustive]
    StopCause, "a cause" {
    /// Its sender cancelled it.
    0 => Cancel "cancel",
    /// A revocation, or a change of trust, took its authority away.
    1 => Revocation "revocation",
    /// Its deadline passed.
    2 => Deadline "deadline",
    /// Its grant or an approval expired while it was queued.
    3 => Expiry "expiry",
});

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// What the caller and auditors see.
    pub outcome: Outcome,
    /// Nothing happened, so the idempotency key is free again, and what was charged is given back.
    pub safe_to_retry: bool,
    /// Only for `cancelled`. Version 1 names none.
    pub stopped_by: Option<StopCause>,
}

impl Code {
    /// Whether it refuses an envelope. A `retry` decides nothing: the first verdict stands.
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Admitted | Self::Retry)
    }
}

impl Ending {
    /// Of a handler that returned an error.
    pub fn failed(safe_to_retry: bool) -> Self {
        Self { safe_to_retry, ..Outcome::Failed.into() }
    }

    /// Of a request that was stopped before its handler began.
    pub fn dropped(cause: StopCause) -> Self {
        Self { outcome: Outcome::Cancelled, safe_to_retry: true, stopped_by: Some(cause) }
    }

    /// Whether it was stopped before its handler began, and not by its sender, whose cancel stands.
    pub fn is_revivable(self) -> bool {
        self.outcome == Outcome::Cancelled
            && self.safe_to_retry
            && self.stopped_by != Some(StopCause::Cancel)
    }
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, safe_to_retry: false, stopped_by: None }
    }
}

/// `[outcome, safe_to_retry]`, and then the cause if there is one.
impl Wire for Ending {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        crate::cbor::put_array(out, 2 + usize::from(self.stopped_by.is_some()));
        self.outcome.put(out);
        self.safe_to_retry.put(out);
        if let Some(cause) = self.stopped_by {
            cause.put(out);
        }
    }

    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let has_cause = reader.extensible_fields(2)?;
        let outcome = reader.read()?;
        let safe_to_retry = reader.read()?;
        if has_cause && outcome != Outcome::Cancelled {
            return Err(Malformed("only a cancelled request has a cause"));
        }
        let stopped_by = has_cause.then(|| reader.read()).transpose()?;
        Ok(Self { outcome, safe_to_retry, stopped_by })
    }
}

/// What the receiver decided about an envelope. It names fields, never their values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// For an envelope that came again it is `retry`, and [`refusal`](Self::refusal) tells the first.
    pub code: Code,
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Detail {
    first: Option<Code>,
    link: Option<u8>,
    field: Option<String>,
    /// What is left of a budget for `exhausted`, and otherwise a gap in microseconds.
    quantity: Option<u64>,
}
wire_struct!(Detail { first, link, field, quantity });

impl Verdict {
    /// The verdict on an envelope that passed every check.
    pub const ADMITTED: Self = Self { code: Code::Admitted, detail: None };

    fn with(mut self, change: impl FnOnce(&mut Detail)) -> Self {
        change(self.detail.get_or_insert_default());
        self
    }

    /// Names the link that failed, counted from 0 at the root.
    pub(crate) fn at_link(self, index: usize) -> Self {
        self.with(|detail| detail.link = Some(index as u8))
    }

    /// Names the argument or header field that failed.
    pub(crate) fn in_field(self, name: &str) -> Self {
        let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        self.with(|detail| detail.field = Some(name.into()))
    }

    pub(crate) fn by(self, gap: Duration) -> Self {
        self.with(|detail| detail.quantity = Some(gap.as_micros() as u64))
    }

    pub(crate) fn leaving(self, left: u64) -> Self {
        self.with(|detail| detail.quantity = Some(left))
    }

    /// The verdict on a second copy of the envelope that got this one.
    pub(crate) fn repeated(&self) -> Self {
        let retry = Self { code: Code::Retry, detail: self.detail.clone() };
        match self.code {
            Code::Admitted | Code::Retry => retry,
            first => retry.with(|detail| detail.first = Some(first)),
        }
    }

    /// Why the envelope was refused, now or the first time. `None` if it was accepted.
    #[inline]
    pub fn refusal(&self) -> Option<Code> {
        match self.code {
            Code::Admitted => None,
            Code::Retry => self.detail.as_ref()?.first,
            code => Some(code),
        }
    }

    /// The failing link, counted from 0 at the root.
    pub fn link(&self) -> Option<usize> {
        self.detail.as_ref()?.link.map(usize::from)
    }

    /// The failing argument or header field.
    pub fn field(&self) -> Option<&str> {
        self.detail.as_ref()?.field.as_deref()
    }

    /// How far the receiver's clock was from the time that failed.
    pub fn gap(&self) -> Option<Duration> {
        let micros = self.detail.as_ref()?.quantity?;
        (self.refusal() != Some(Code::Exhausted)).then(|| Duration::from_micros(micros))
    }

    /// For `exhausted`, what was left of the budget that [`field`](Self::field) names. `None` if uses
    /// or an approval were spent, and in a verdict of version 1.
    pub fn left(&self) -> Option<u64> {
        self.detail.as_ref()?.quantity.filter(|_| self.refusal() == Some(Code::Exhausted))
    }
}

impl From<Code> for Verdict {
    fn from(code: Code) -> Self {
        Self { code, detail: None }
    }
}

impl From<Malformed> for Verdict {
    fn from(malformed: Malformed) -> Self {
        match malformed {
            crate::UNSUPPORTED_VERSION => Code::UnsupportedVersion.into(),
            Malformed(why) => Self::from(Code::Malformed).in_field(why),
        }
    }
}

/// A bare code, or `[code, detail]` when there is any detail.
impl Wire for Verdict {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let Some(detail) = &self.detail else { return self.code.put(out) };
        crate::cbor::put_array(out, 2);
        self.code.put(out);
        detail.put(out);
    }

    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        const INVALID: Malformed = Malformed("an invalid verdict");
        let (tag, fields) = reader.variant()?;
        let code = *Code::ALL.get(usize::try_from(tag).map_err(|_| INVALID)?).ok_or(INVALID)?;
        let detail = match fields {
            0 => None,
            1 => Some(reader.read::<Box<Detail>>()?),
            _ => return Err(INVALID),
        };
        let is_valid = |detail: &Detail| {
            *detail != Detail::default()
                && detail.field.as_ref().is_none_or(|field| field.len() <= NAME_BYTES_MAX)
        };
        detail.as_deref().is_none_or(is_valid).then_some(Self { code, detail }).ok_or(INVALID)
    }
}
