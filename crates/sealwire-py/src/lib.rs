//! The native half of the Python package. It converts and waits, and decides nothing.
//!
//! No thread of Sealwire's ever takes the GIL or calls Python. Python's own threads poll the
//! futures and fetch the requests, so a handler that blocks cannot stall a connection or the log,
//! and nothing can call into an interpreter that is exiting.

mod approvals;
mod audit;
mod call;
mod convert;
mod error;
mod grant;
mod inbox;
mod keywords;
mod logging;
mod node;
mod operation;
mod process;
mod query;
mod revocation;
mod task;
mod testing;
mod tools;
mod value;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        approvals::{PendingApproval, Withheld},
        audit::{Evidence, Source, gather, query, show, trace, verify},
        call::{CallHandle, Replies},
        convert::check_span,
        grant::{ApprovalRequest, Draft, Grant, Issuer},
        inbox::{Inbox, Job},
        logging::next_records,
        node::{Builder, Node},
        operation::{Bell, Latch, Operation},
        process::{after_fork, run_command},
        task::Task,
        testing::Swarm,
        tools::{Paused, Tool},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
