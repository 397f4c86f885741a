//! The numbers by which another language's runtime knows open files and sockets.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, RawFd};

/// An open file or socket's number in this process.
pub type Descriptor = RawFd;

/// It is valid for as long as `open` is.
pub fn of(open: &impl AsRawFd) -> Descriptor {
    open.as_raw_fd()
}

/// Gives up `file`. Whoever gets the descriptor must close it.
pub fn release(file: File) -> Descriptor {
    file.into_raw_fd()
}

/// How much can be read from `pipe` without waiting.
pub fn unread_bytes(pipe: &impl AsFd) -> io::Result<u64> {
    Ok(rustix::io::ioctl_fionread(pipe)?)
}

/// How many this process may have open. `None` if there is no limit.
pub fn limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}

/// Raises that limit as far as this process may, and leaves it if the system refuses.
pub fn raise_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}
