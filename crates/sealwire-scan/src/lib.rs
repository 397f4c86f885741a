//! The defences around text that another party writes into a model's context. The library's tool sets
//! and the MCP gateway share them.

pub mod descriptor;
pub mod lenient;
pub mod scan;
pub mod schema;
