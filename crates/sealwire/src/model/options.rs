//! The options of a grant, a task, a call and a node. A front end only fills these structs. The
//! library checks and applies them, so they mean the same by every way in.

mod call;
pub mod form;
mod grant;
mod grant_file;
pub mod node;
#[cfg(feature = "relay")]
pub(crate) mod relay;
mod task;

pub use call::{CallOptions, ToolOptions};
pub use grant::{GrantOptions, RuleOptions};
pub use task::TaskOptions;
