//! The options of a relay, as they were written.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use sealwire_proto::Identity;

use crate::model::relay::RelayUrl;

/// What `sealwire relay` takes.
#[derive(Clone, Debug, Default)]
pub struct RelayOptions {
    /// `host:port`, on TCP.
    pub listen: String,
    /// The keys that it serves, with those who hold their grants.
    pub allow: Vec<Identity>,
    /// Keys that it refuses, with all grants that have passed through them.
    pub deny: Vec<Identity>,
    /// What its clients call it. A proof of key that was made for another URL is refused.
    pub urls: Vec<RelayUrl>,
    /// PEM files of its certificate chain and of that chain's key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Where it learns its clients' public UDP addresses, in place of `listen`.
    pub udp: Option<String>,
    /// Where it answers `/metrics`, in place of `listen`.
    pub monitor: Option<String>,
    /// For each allowed key, and for each key that one of those has given a grant.
    pub connections_per_key: Option<NonZeroUsize>,
    /// What one connection may send in a second.
    pub bytes_per_second: Option<NonZeroU64>,
}
