//! The protocol as a peer meets it: bytes in, verdicts out.

mod cases;
mod encodings;
mod forge;
mod invalid;
mod issuing;
mod model;
mod node;
mod receipts;
mod snapshots;
mod tampering;
mod vectors;
mod version_2;
