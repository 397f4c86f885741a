//! The one runtime of this process, what a fork leaves of it, and the command.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static HAS_LOST_THREADS: AtomicBool = AtomicBool::new(false);

/// Whatever opens a log asks for this first, since sled has threads of its own.
pub fn runtime() -> PyResult<&'static Runtime> {
    check_threads()?;
    Ok(RUNTIME.get_or_init(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.thread_name("sealwire").enable_all().build().expect("threads can be started")
    }))
}

pub fn check_threads() -> PyResult<()> {
    if has_lost_threads() {
        return Err(PyRuntimeError::new_err(
            "this process was forked from one that had run a node, whose threads it lacks; fork \
             first, or start workers with `multiprocessing.get_context(\"spawn\")`",
        ));
    }
    Ok(())
}

/// In such a process, a lock may be held by a thread that is not there.
pub fn has_lost_threads() -> bool {
    HAS_LOST_THREADS.load(Ordering::Relaxed)
}

/// Runs in the child of each fork.
#[pyfunction]
pub fn after_fork() {
    HAS_LOST_THREADS.store(RUNTIME.get().is_some(), Ordering::Relaxed);
    // Or parent and child would make the same nonces and salts.
    rand::rng().reseed().expect("the system has randomness");
}

/// The `sealwire` command. Returns its exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| sealwire_cli::run(launcher, arguments))
}
