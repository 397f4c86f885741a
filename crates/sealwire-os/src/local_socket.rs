//! Stream sockets between processes of one machine, named by a file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::descriptor;
use crate::user::UserId;

/// A socket's address holds 108 bytes on Linux, and 104 on some other systems.
const SOCKET_PATH_BYTES_MAX: usize = 100;

/// Accepts connections.
pub type Listener = tokio::net::UnixListener;
/// One end of a connection.
pub type Stream = tokio::net::UnixStream;
/// The writing half of a [`Stream`].
pub type WriteHalf = tokio::net::unix::OwnedWriteHalf;
/// One end of a connection, for use without a runtime.
pub type BlockingStream = std::os::unix::net::UnixStream;

/// The address of the socket `name` in `folder`. A deep folder is named by a descriptor, which must
/// stay open while the address is in use.
pub fn address(folder: &Path, name: &str) -> io::Result<(PathBuf, Option<File>)> {
    let path = folder.join(name);
    if path.as_os_str().len() <= SOCKET_PATH_BYTES_MAX {
        return Ok((path, None));
    }
    let folder = File::open(folder)?;
    let path = format!("/proc/self/fd/{}/{name}", descriptor::of(&folder));
    Ok((path.into(), Some(folder)))
}

/// The user who runs the other end.
pub fn peer_user(stream: &Stream) -> io::Result<UserId> {
    Ok(stream.peer_cred()?.uid())
}
