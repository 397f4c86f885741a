//! The answer of a register.

use serde::{Deserialize, Serialize};

/// What came of a compare-and-set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[must_use = "the register may have held something else"]
pub enum Swap {
    /// The new value is durable.
    Set,
    /// Nothing changed, because the register holds this.
    Found(Option<String>),
}
