//! Who caused an action, under whose authority, and whether the logs are whole.
//!
//! A [`Source`] is one node's log, wherever it is. [`query`], [`verify`], [`trace`] and [`Evidence`]
//! take many.
//! All of it blocks, so async code calls it inside `spawn_blocking`.
//!
//! ```no_run
//! use sealwire::audit::{self, Evidence, Local, Subject};
//!
//! # fn main() -> sealwire::Result<()> {
//! let sources = [Local::open("./alice")?.shared(), Local::open("tools.export")?.shared()];
//! assert!(audit::verify(&sources, |_, _, _| ()).is_sound());
//! for step in audit::trace(&sources, &Subject::named("report-42")).steps {
//!     println!("{} called {} at {}", step.sender, step.capability, step.receiver);
//! }
//! println!("{}", Evidence::gather(&sources, &Subject::named("report-42"), false)?);
//! # Ok(()) }
//! ```

mod arrivals;
#[cfg(feature = "postgres")]
mod collect;
mod details;
pub(crate) mod evidence;
pub(crate) mod excerpt;
mod logs;
mod opening;
mod paging;
pub(crate) mod remote;
pub(crate) mod requests;
mod retention;
pub(crate) mod rows;
mod serving;
pub(crate) mod source;
mod swarm;
mod trace;
mod trimming;
mod upkeep;
mod words;

pub use arrivals::Arrivals;
#[cfg(feature = "postgres")]
pub use collect::{Collection, Collector};
pub use details::{Details, Explanation, show};
pub use evidence::{Disclosure, Evidence};
pub use excerpt::Subject;
pub use logs::{Found, Merged, Names, names, query};
pub use paging::{Cursor, Page, Start, page};
pub use remote::Remote;
pub(crate) use retention::{is_erasure_due, start_retention};
pub use rows::{Group, Rows, count, newest};
pub use sealwire_log::{Remnant, RemnantKind};
pub(crate) use serving::handlers;
pub use source::{Local, Progress, Source};
pub use swarm::{Audit, Finding, Kind, LogReport, Severity, SwarmReport, verify};
pub use trace::{GrantLink, MemberName, Sighting, Step, Trace, trace, trace_with_payloads};
pub(crate) use trimming::start_trimming;
pub use upkeep::{Archived, Erased};
pub use words::payload_text;
