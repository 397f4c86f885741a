//! Stream sockets between one user's processes on one machine, named by a file.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};
use tempfile::TempDir;

use crate::files::{DIRECTORY_MODE, FILE_MODE};
use crate::{descriptor, user};

/// A socket's address holds 108 bytes on Linux, and 104 on some other systems.
const SOCKET_PATH_BYTES_MAX: usize = 100;
/// Connections that wait to be accepted. The system may cap it.
const BACKLOG: i32 = 4096;

/// One end of a connection.
pub type Stream = tokio::net::UnixStream;
/// The writing half of a [`Stream`].
pub type WriteHalf = tokio::net::unix::OwnedWriteHalf;
/// One end of a connection, for use without a runtime.
pub type BlockingStream = std::os::unix::net::UnixStream;

/// Accepts connections from this user and from root, whatever the socket's mode.
pub struct Listener(tokio::net::UnixListener);

impl Listener {
    /// Makes the socket `name` in `folder`, in place of any that is there.
    pub fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        let path = folder.join(name);
        fs::remove_file(&path).ok();
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // On Linux the file is then made with this mode.
        rustix::fs::fchmod(&socket, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR).ok();
        let address = Address::of(folder, name)?;
        socket.bind(&SockAddr::unix(&address)?)?;
        // Some mounts refuse this for a socket. `accept` keeps others out all the same.
        fs::set_permissions(&path, Permissions::from_mode(FILE_MODE)).ok();
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(std::os::fd::OwnedFd::from(socket).into()).map(Self)
    }

    /// Dropping the future loses no connection.
    pub async fn accept(&self) -> io::Result<Stream> {
        loop {
            let (stream, _) = self.0.accept().await?;
            let allowed = [user::current(), user::ROOT];
            #[cfg(all(feature = "confine", target_os = "linux"))]
            if crate::confine::is_shut_out(&stream) {
                continue;
            }
            if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) {
                return Ok(stream);
            }
        }
    }
}

/// Connects to the socket `name` in `folder`.
pub async fn connect(folder: &Path, name: &str) -> io::Result<Stream> {
    Stream::connect(&Address::of(folder, name)?).await
}

/// Like [`connect`], without a runtime.
pub fn connect_blocking(folder: &Path, name: &str) -> io::Result<BlockingStream> {
    let address = Address::of(folder, name)?;
    BlockingStream::connect(&address)
}

/// A path to a socket that is short enough, for as long as this lives.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
    _link: Option<TempDir>,
}

impl Address {
    fn of(folder: &Path, name: &str) -> io::Result<Self> {
        let path = folder.join(name);
        if fits(&path) {
            return Ok(Self { path, _folder: None, _link: None });
        }
        let open = File::open(folder)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", descriptor::of(&open)));
        if by_descriptor.is_dir() {
            return Ok(Self { path: by_descriptor.join(name), _folder: Some(open), _link: None });
        }
        Self::through_link(&std::env::temp_dir(), folder, name)
            .or_else(|_| Self::through_link(Path::new("/tmp"), folder, name))
    }

    /// The link is in a folder of its own, so that no other user can point it elsewhere.
    fn through_link(scratch: &Path, folder: &Path, name: &str) -> io::Result<Self> {
        let private = Permissions::from_mode(DIRECTORY_MODE);
        let holder = tempfile::Builder::new().permissions(private).tempdir_in(scratch)?;
        let link = holder.path().join("d");
        symlink(std::path::absolute(folder)?, &link)?;
        let path = link.join(name);
        if !fits(&path) {
            return Err(io::Error::other("its path is too long for a socket"));
        }
        Ok(Self { path, _folder: None, _link: Some(holder) })
    }
}

impl AsRef<Path> for Address {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

fn fits(path: &Path) -> bool {
    path.as_os_str().len() <= SOCKET_PATH_BYTES_MAX
}
