//! The packets that test a direct path. Only the two ends of a connection can make them.

use aws_lc_rs::hmac;
use bytes::Bytes;
use quinn::{Connection, Side};
use sealwire_proto::cbor::Reader;
use sealwire_proto::cbor::Wire;
use sealwire_proto::wire_struct;

use super::socket::{HEADER_BYTES, PROBE, Tag};
use crate::model::limits::relay::DATAGRAM_BYTES;

const MAC_BYTES: usize = 32;

/// An answer repeats the rest of its question.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    /// Whether it answers one.
    pub is_answer: bool,
    /// Whether the question was as large as a datagram.
    pub is_full: bool,
    /// Random, so that only whoever is at the address that was asked can answer.
    pub nonce: u64,
}
wire_struct!(Probe { is_answer, is_full, nonce });

/// From the connection's TLS secrets.
#[derive(Clone)]
pub struct Keys {
    /// It begins each packet for this end.
    pub ours: Tag,
    pub theirs: Tag,
    mac: hmac::Key,
}

impl Keys {
    pub fn of(connection: &Connection) -> Option<Self> {
        let mut secret = [0; 48];
        connection.export_keying_material(&mut secret, b"EXPORTER-sealwire-direct", b"").ok()?;
        Some(Self::new(&secret, connection.side()))
    }

    pub(super) fn new(secret: &[u8; 48], side: Side) -> Self {
        let tags: &[Tag] = secret.as_chunks().0;
        let (ours, theirs) = if side.is_client() { (tags[0], tags[1]) } else { (tags[1], tags[0]) };
        Self { ours, theirs, mac: hmac::Key::new(hmac::HMAC_SHA256, &secret[16..]) }
    }

    pub fn seal(&self, probe: &Probe) -> Vec<u8> {
        let mut packet = [&self.theirs[..], &[PROBE], &probe.encode()].concat();
        if probe.is_full && !probe.is_answer {
            packet.resize(HEADER_BYTES + DATAGRAM_BYTES - MAC_BYTES, 0);
        }
        let mac = hmac::sign(&self.mac, &packet);
        [&packet, mac.as_ref()].concat()
    }

    pub fn open(&self, packet: &[u8]) -> Option<Probe> {
        let (sealed, mac) = packet.split_last_chunk::<MAC_BYTES>()?;
        hmac::verify(&self.mac, sealed, mac).ok()?;
        // With the tag under the MAC, no probe can be turned back on its sender.
        let body = sealed.strip_prefix(&self.ours)?.strip_prefix(&[PROBE])?;
        Reader::new(&Bytes::copy_from_slice(body)).read().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_other_end_opens_a_probe_and_only_as_it_was_sealed() {
        let secret = std::array::from_fn(|index| index as u8);
        let [client, server] = [Side::Client, Side::Server].map(|side| Keys::new(&secret, side));
        let probe = Probe { is_answer: false, is_full: true, nonce: 7 };
        let packet = client.seal(&probe);
        assert_eq!(packet.len(), HEADER_BYTES + DATAGRAM_BYTES);
        assert_eq!(server.open(&packet), Some(probe));
        assert_eq!(client.open(&packet), None);
        for place in 0..packet.len() {
            let mut altered = packet.clone();
            altered[place] ^= 1;
            assert_eq!((server.open(&altered), server.open(&packet[..place])), (None, None));
        }
    }
}
