//! What version 2 adds or decides otherwise. Each test also writes a file of `tests/vectors/v2`.

mod approving;
mod authority;
pub mod changed;
mod counts;
pub mod encodings;
pub mod endings;
mod extensions;
mod keys;
mod members;
mod refunds;
mod revival;
