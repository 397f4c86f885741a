//! One serde struct for each set of options, which every front end fills.

pub mod node;
