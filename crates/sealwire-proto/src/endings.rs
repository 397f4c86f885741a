//! How a receiver tells a sender what came of requests that want no reply.

use crate::cbor::{Malformed, Wire};
use crate::identity::Signature;
use crate::limits::{BURST_ENVELOPES_MAX, ENDINGS_BURSTS_MAX};
use crate::{Digest, Ending, Identity, Keypair, Position, Verifier, wire_struct};

/// Neighbours in one burst that ended alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: u16,
    pub count: u16,
    pub ending: Ending,
}
wire_struct!(Span { first, count, ending } where Span::check);

impl Span {
    fn check(&self) -> Result<(), Malformed> {
        let fits = self.count > 0 && self.indices().end <= BURST_ENVELOPES_MAX;
        fits.then_some(()).ok_or(Malformed("a span does not fit a burst"))
    }

    pub fn indices(&self) -> std::ops::Range<usize> {
        usize::from(self.first)..usize::from(self.first) + usize::from(self.count)
    }

    pub fn positions(&self, entry: u64) -> impl Iterator<Item = Position> + use<> {
        self.indices().map(move |index| Position::new(entry, index))
    }

    /// Adds one ending to `spans`, by making the last longer if it can.
    pub fn push(spans: &mut Vec<Self>, index: usize, ending: Ending) {
        match spans.last_mut() {
            Some(last) if last.ending == ending && last.indices().end == index => last.count += 1,
            _ => spans.push(Self { first: index as u16, count: 1, ending }),
        }
    }
}

/// Endings in the burst that has this root under its seal.
#[derive(Clone, Debug)]
pub struct BurstEndings {
    pub root: Digest,
    /// In rising order.
    pub spans: Vec<Span>,
}
wire_struct!(BurstEndings { root, spans } where BurstEndings::check);

impl BurstEndings {
    fn check(&self) -> Result<(), Malformed> {
        let rises = self.spans.is_sorted_by(|a, b| a.indices().end <= b.indices().start);
        let is_valid = rises && !self.spans.is_empty();
        is_valid.then_some(()).ok_or(Malformed("spans are missing, or overlap"))
    }
}

/// A receiver's signed word on endings that are durable in its log.
#[derive(Clone, Debug)]
pub struct Endings {
    pub receiver: Identity,
    pub bursts: Vec<BurstEndings>,
    pub signature: Signature,
}
wire_struct!(Endings { receiver, bursts, signature } where Endings::check);

/// Endings that their receiver signed.
#[derive(Debug)]
pub struct VerifiedEndings(pub(crate) Endings);

impl Endings {
    fn check(&self) -> Result<(), Malformed> {
        let fits = self.bursts.len() <= ENDINGS_BURSTS_MAX;
        fits.then_some(()).ok_or(Malformed("endings name too many bursts"))
    }

    pub fn sign(key: &Keypair, bursts: Vec<BurstEndings>) -> Self {
        let unsigned = Self { receiver: key.identity(), bursts, signature: [0; 64] };
        Self { signature: key.sign(&unsigned.message()), ..unsigned }
    }

    fn message(&self) -> Vec<u8> {
        [&b"sealwire endings 1\0"[..], &Digest::of(&[&self.bursts.encode()]).0].concat()
    }

    pub fn is_valid(&self, verifier: &Verifier) -> bool {
        verifier.is_signed(&self.receiver, &self.message(), &self.signature)
    }

    pub fn verify(self, receiver: &Identity, verifier: &Verifier) -> Option<VerifiedEndings> {
        (self.receiver == *receiver && self.is_valid(verifier)).then_some(VerifiedEndings(self))
    }

    /// Whether they say what `span` does of the burst with this root.
    pub fn shows(&self, root: &Digest, span: &Span) -> bool {
        let covers = |said: &Span| {
            said.ending == span.ending
                && said.first <= span.first
                && span.indices().end <= said.indices().end
        };
        self.bursts.iter().any(|burst| burst.root == *root && burst.spans.iter().any(covers))
    }
}

/// Where a request that wants no reply lies, for the one reply that carries its failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub root: Digest,
    pub index: u16,
}
wire_struct!(Place { root, index });
