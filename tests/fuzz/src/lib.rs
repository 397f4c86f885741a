//! The bodies of the fuzz targets. Each has `seeds` and `run`, which panics on a fault and otherwise
//! says whether the input got past the parser.

pub mod link;
pub mod mcp;
#[path = "../../../crates/sealwire-proto/tests/protocol/node.rs"]
mod node;
mod script;
pub mod storage;
#[cfg(test)]
mod tests;
pub mod text;
pub mod wire;

use bytes::Bytes;
use sealwire_proto::cbor::Wire;

/// Adds the seeds to the corpus in the working directory.
pub fn plant(seeds: Vec<Vec<u8>>) {
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{number}"), seed).expect("tests/fuzz/run makes it");
    }
}

/// Decodes, and checks that the value has no other encoding.
fn canonical<T: Wire>(bytes: &[u8]) -> Option<T> {
    T::decode(&Bytes::copy_from_slice(bytes))
        .ok()
        .inspect(|value| assert_eq!(value.encode(), bytes))
}
