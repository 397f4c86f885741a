//! The pages whose Rust snippets `cargo test` compiles.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/building.md")]
mod building {}

#[doc = include_str!("../docs/planning.md")]
mod planning {}

#[doc = include_str!("../docs/approvals.md")]
mod approvals {}

#[doc = include_str!("../docs/tools.md")]
mod tools {}
