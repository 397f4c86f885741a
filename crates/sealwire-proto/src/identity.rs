//! Identities and the keys behind them.

use std::{fmt, str::FromStr};

use curve25519_dalek::edwards::CompressedEdwardsY;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use crate::ParseError;

/// The multicodec prefix of an Ed25519 public key.
const ED25519_MULTICODEC: [u8; 2] = [0xed, 0x01];

/// An Ed25519 public key, written `did:key:z6Mk…`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub [u8; 32]);
crate::wire_struct!(Identity);
crate::serde_as_text!(Identity);

impl Identity {
    /// The key, unless it is weak or not in its one encoding, which dalek alone would accept.
    pub(crate) fn verifying_key(&self) -> Option<VerifyingKey> {
        CompressedEdwardsY(self.0).decompress_nist_full().map(VerifyingKey::from)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = bs58::encode([&ED25519_MULTICODEC[..], &self.0].concat()).into_string();
        f.pad(&format!("did:key:z{encoded}"))
    }
}

impl FromStr for Identity {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why| ParseError(format!("{text:?} is not an identity: {why}"));
        let encoded = text.trim().strip_prefix("did:key:z");
        let encoded = encoded.ok_or_else(|| invalid("one starts with did:key:z6Mk"))?;
        let mut bytes = [0; 34];
        let length = bs58::decode(encoded).onto(&mut bytes).ok();
        let key = bytes.strip_prefix(&ED25519_MULTICODEC).filter(|_| length == Some(bytes.len()));
        key.and_then(|key| key.try_into().ok())
            .map(Self)
            .filter(|identity| identity.verifying_key().is_some())
            .ok_or_else(|| invalid("it is cut short, mistyped or not an Ed25519 key"))
    }
}

/// An Ed25519 signature.
pub type Signature = [u8; 64];

/// The secret key of an identity.
#[derive(Clone)]
pub struct Keypair(SigningKey);

impl Keypair {
    /// From RFC 8032's private key: 32 bytes that must be random and secret.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The secret itself. Whoever has it is this identity.
    pub fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The public key.
    pub fn identity(&self) -> Identity {
        Identity(self.0.verifying_key().to_bytes())
    }

    /// Private to this crate, so that only formats with their own prefix are ever signed.
    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for Keypair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keypair({})", self.identity())
    }
}
