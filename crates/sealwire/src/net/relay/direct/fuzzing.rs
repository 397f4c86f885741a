//! The fuzzer's way to what a direct path parses.

use std::net::SocketAddr;

use bytes::Bytes;
use foldhash::HashMap;
use quinn::Side;
use sealwire_proto::cbor::Wire;
use tokio::time::Instant;

use super::probe::{Keys, Probe};
use super::search::Search;
use super::socket::{Listener, sort};
use super::usable;

/// Reads `input` as packets, as a peer's addresses and as a probe. Returns whether it is one of those two.
pub fn read_direct(input: &Bytes) -> bool {
    let (now, from) = (Instant::now(), SocketAddr::from(([10, 0, 0, 1], 1)));
    let keys = Keys::new(&[0; 48], Side::Client);
    let listener =
        Listener { keys: keys.clone(), route: from, probes: tokio::sync::mpsc::channel(1).0 };
    let packets = [&keys.ours[..], input].concat();
    let stride = input.last().map_or(1, |last| usize::from(*last) + 1);
    let runs = sort(&HashMap::from_iter([(keys.ours, listener)]), from, &packets, stride);
    assert!(runs.iter().map(|(_, run)| run.len()).sum::<usize>() <= input.len());

    let mut search = Search::new(now);
    let named = Vec::<String>::decode(input)
        .map(|named| search.handle_addresses(usable(&named, false), now));
    let probe = Probe::decode(input).map(|probe| {
        // Both tags of these keys are the same.
        assert_eq!(keys.open(&keys.seal(&probe)).as_ref(), Some(&probe));
        search.handle_probe(from, probe, now);
    });
    search.handle_timeout(now);
    named.is_ok() || probe.is_ok()
}
