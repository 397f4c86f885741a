//! Files and directories that only their owner can use, and what tells one file from another.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

pub(crate) const FILE_MODE: u32 = 0o600;
pub(crate) const DIRECTORY_MODE: u32 = 0o700;
/// All that a mode allows to others than the owner, and their right to enter a directory.
const OTHERS_ACCESS: u32 = 0o077;
const OTHERS_ENTRY: u32 = 0o011;

/// Options under which a new file is private. One that exists keeps its permissions.
pub fn private_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(FILE_MODE);
    options
}

/// Creates `path` and its missing parents. Those that exist keep their permissions.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(path)
}

/// Keeps others out of a file or folder. Some mounts refuse to change a mode, which does no harm
/// if the file's own mode or a directory above it keeps them out already.
pub fn make_private(path: &Path) -> io::Result<()> {
    let mode = if path.is_dir() { DIRECTORY_MODE } else { FILE_MODE };
    match fs::set_permissions(path, Permissions::from_mode(mode)) {
        Err(error) if !is_closed_to_others(path)? => Err(io::Error::new(
            error.kind(),
            format!(
                "other users can reach it, and its mode cannot be changed ({error}); \
                 put the node in a directory that only its owner can enter"
            ),
        )),
        _ => Ok(()),
    }
}

fn is_closed_to_others(path: &Path) -> io::Result<bool> {
    let path = path.canonicalize()?;
    let denies = |path: &Path, bits| path.metadata().is_ok_and(|it| it.mode() & bits == 0);
    Ok(denies(&path, OTHERS_ACCESS)
        || path.ancestors().skip(1).any(|above| denies(above, OTHERS_ENTRY)))
}

/// Makes the names in a directory durable.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Differs whenever the file has been written or replaced, whatever its modification time says.
pub fn change_stamp(file: &Metadata) -> [i64; 4] {
    [file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()]
}

/// The file's number in its file system. It may be used again, or change at a remount.
pub fn inode(file: &Metadata) -> u64 {
    file.ino()
}

/// When the file was made, where that tells it from a copy.
///
/// In nanoseconds. Other systems than Linux let a copy keep it, and whole seconds are too coarse.
pub fn birth(metadata: &Metadata) -> Option<u128> {
    let birth = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    (cfg!(target_os = "linux") && birth.subsec_nanos() != 0).then_some(birth.as_nanos())
}

/// Whether anyone may run it.
pub fn is_executable(file: &Metadata) -> bool {
    file.mode() & 0o111 != 0
}
