//! What a relay and its clients say to each other, one frame to a WebSocket message.

use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use sealwire_proto::cbor::Wire;
use sealwire_proto::{Digest, Identity, Keypair, Verifier, wire_enum, wire_struct};

use crate::model::relay::RelayUrl;

/// The WebSocket subprotocol.
pub const PROTOCOL: &str = "sealwire-relay.1";

/// Names a caller to its host.
pub type RouteId = u64;
/// What a client sends over UDP to learn where the relay sees that come from.
pub type Token = [u8; 16];

/// One message.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Frame {
    /// QUIC's datagrams, each but the last `stride` long. Only a host's link names a route.
    Datagrams {
        route: RouteId,
        stride: u16,
        bytes: Bytes,
    },
    /// From a client. Any frame answers it.
    Ping,
    Pong,
    /// The relay's first frame.
    Challenge([u8; 32]),
    /// The client's first frame, and its signature.
    Hello {
        hello: Box<Hello>,
        signature: [u8; 64],
    },
    /// The client is admitted. The relay sees it come from `ip`.
    Welcome {
        token: Token,
        ip: String,
    },
    /// The relay's last frame, with its reason.
    Refused(String),
    /// The relay's last frame to a host whose key another process has brought.
    Displaced,
    /// To a host: a caller has connected, perhaps again.
    Opened(RouteId),
    /// From a host: it knows this caller, which is then no guest.
    Vouch(RouteId),
    /// The client's token has come over UDP from this address.
    Seen(String),
    /// From a host: this caller's connection has ended, and so must its link.
    Release(RouteId),
}
wire_enum!(Frame {
    0 => Datagrams { route, stride, bytes },
    1 => Ping,
    2 => Pong,
    3 => Challenge(challenge),
    4 => Hello { hello, signature },
    5 => Welcome { token, ip },
    6 => Refused(reason),
    7 => Displaced,
    8 => Opened(route),
    9 => Vouch(route),
    10 => Seen(address),
    11 => Release(route),
});

/// Who a client is, and what it wants.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// The key that signs it.
    pub key: Identity,
    /// What it calls the relay, so that one relay cannot pass its proof on to another.
    pub url: RelayUrl,
    /// Random, and the same when it connects again.
    pub instance: [u8; 16],
    /// Whom it calls. With none, it asks to be a host.
    pub callee: Option<Identity>,
    /// A host's grant from a key that the relay serves, encoded as a lone chain.
    pub grant: Option<Bytes>,
}
wire_struct!(Hello { key, url, instance, callee, grant });

impl Hello {
    /// Of a new host with no grant.
    pub fn new(key: Identity, url: &RelayUrl) -> Self {
        Self { key, url: url.clone(), instance: rand::random(), callee: None, grant: None }
    }

    /// The prefix is this format's alone, so no challenge can make the signature pass for another.
    fn message(&self, challenge: &[u8; 32]) -> Vec<u8> {
        [&b"sealwire relay 1\0"[..], challenge, &self.encode()].concat()
    }

    /// The answer to `challenge`.
    pub fn sign(self, key: &Keypair, challenge: &[u8; 32]) -> Frame {
        let signature = SigningKey::from_bytes(key.seed()).sign(&self.message(challenge));
        Frame::Hello { hello: Box::new(self), signature: signature.to_bytes() }
    }

    /// Whether its key made `signature` in answer to `challenge`.
    pub fn is_signed(&self, challenge: &[u8; 32], signature: &[u8; 64]) -> bool {
        Verifier::default().is_signed(&self.key, &self.message(challenge), signature)
    }

    /// It outlasts a link and a relay's restart, and no other key can choose it.
    pub fn route(&self) -> RouteId {
        let digest = Digest::of(&[b"sealwire relay route\0", &self.key.0, &self.instance]);
        u64::from_be_bytes(digest.0.as_chunks().0[0])
    }
}
