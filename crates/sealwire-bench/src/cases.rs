//! The list of cases. To add one, write a file with a `CASES` constant and name it below.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::harness::child::{self, Role};
use crate::harness::{Bench, Report, bare_quic, receiver};

pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    pub run: for<'a> fn(&'a Bench) -> LocalBoxFuture<'a, Result<Report>>,
    /// The child processes of its own that it starts.
    pub roles: &'static [Role],
}

mod absent;
mod audit;
mod authorize;
mod call;
mod churn;
mod collect;
mod commands;
mod delay;
mod flood;
mod floor;
mod isolation;
mod jetstream;
mod large;
mod many_peers;
mod many_tasks;
pub mod mcp;
mod members;
mod postgres;
mod python;
mod relay;
mod scale;
mod scoped;
mod send;
mod stream;

/// In the order in which they run. Their targets are in `table/targets.rs`.
#[rustfmt::skip]
const FILES: &[&[Case]] = &[
    send::CASES,
    jetstream::CASES,
    call::CASES,
    floor::CASES,
    members::CASES,
    python::CASES,
    mcp::CASES,
    authorize::CASES,
    scoped::CASES,
    many_tasks::CASES,
    many_peers::CASES,
    large::CASES,
    stream::CASES,
    isolation::CASES,
    flood::CASES,
    delay::CASES,
    relay::CASES,
    postgres::CASES,
    scale::CASES,
    churn::CASES,
    absent::CASES,
    audit::CASES,
    commands::CASES,
    collect::CASES,
];

pub fn all() -> impl Iterator<Item = &'static Case> {
    FILES.iter().copied().flatten()
}

pub fn named(name: &str) -> &'static Case {
    all().find(|case| case.name == name).expect("clap has checked the name")
}

pub fn roles() -> impl Iterator<Item = &'static Role> {
    let shared = &[child::GUARD, receiver::ROLE, bare_quic::ROLE, crate::table::ROLE];
    all().flat_map(|case| case.roles).chain(shared)
}
