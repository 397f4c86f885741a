//! Descriptors that this process holds only so that it can give them up when it has no other.

use std::fs::File;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

struct Spares {
    files: Vec<File>,
    wanted: usize,
}

/// The limit is the process's, so all its nodes share these.
static SPARES: Mutex<Spares> = Mutex::new(Spares { files: Vec::new(), wanted: 0 });

fn spares() -> MutexGuard<'static, Spares> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file of its own each time: a duplicate would free nothing in the system's table.
fn open_one() -> io::Result<File> {
    File::open("/dev/null")
}

/// Whether `error` says that the process, or the system, has no descriptor left.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Holds `count` spares from now on. Returns whether, with those, one more descriptor is free.
pub fn keep(count: usize) -> bool {
    spares().wanted = count;
    restock();
    !are_all_taken()
}

/// Takes back the spares that were given up, as far as descriptors are free.
pub fn restock() {
    let mut spares = spares();
    while spares.files.len() < spares.wanted
        && let Ok(file) = open_one()
    {
        spares.files.push(file);
    }
}

/// Runs `open`, and while it finds no descriptor gives up a spare and runs it again.
pub fn with<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut result = open();
    if !result.as_ref().is_err_and(is_exhaustion) {
        return result;
    }
    // Another thread may take the one that is freed.
    while result.as_ref().is_err_and(is_exhaustion) && give_up(0) {
        result = open();
    }
    restock();
    result
}

/// Gives up a spare if accepting a connection failed for lack of one, and says whether it did.
/// Others decide how many connections come, so half the spares stay.
pub fn lend_for(error: &io::Error) -> bool {
    let kept = spares().wanted / 2;
    is_exhaustion(error) && give_up(kept)
}

/// Whether not even one descriptor is free.
pub fn are_all_taken() -> bool {
    open_one().is_err_and(|error| is_exhaustion(&error))
}

/// Gives up a spare for an opening that cannot go through [`with`], and says whether there was one.
pub fn lend() -> bool {
    give_up(0)
}

fn give_up(kept: usize) -> bool {
    let mut spares = spares();
    spares.files.len() > kept && spares.files.pop().is_some()
}

/// Restocks when it is dropped. As the field after a file, it takes that file's descriptor back.
pub struct Restock;

impl Drop for Restock {
    fn drop(&mut self) {
        restock();
    }
}
