//! Opening a path that a grant has checked.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use sealwire_proto::Capability;
use sealwire_proto::constraint::Constraint;
use sealwire_proto::grant::Link;
use sealwire_proto::internal::GrantExt;

use crate::Context;
use crate::model::error::Unconfined;

/// A path that cannot lead out of the folders that its request's grant names. A `path under`
/// constraint reads only the path's text, so it cannot see a symbolic link; this can.
#[derive(Debug)]
pub struct CheckedPath {
    folder: Dir,
    below: PathBuf,
}

impl Context {
    /// Confines `path` to the folder that each link's `under` conditions allow it in. It is an error
    /// if a link's folders do not hold it, or if no link has any, since nothing would then confine it.
    pub fn checked_path(&self, path: impl AsRef<Path>) -> io::Result<CheckedPath> {
        let path = path.as_ref();
        let grant = self.grant();
        let unconfined = || io::Error::new(io::ErrorKind::PermissionDenied, Unconfined);
        let mut folders = Vec::new();
        for link in grant.chain().links() {
            let named = named_folders(link, self.capability());
            // No link is passed over, or a holder could name any folder in a link of its own.
            if !named.is_empty() {
                let holding = named.into_iter().filter(|folder| path.starts_with(folder));
                folders.push(holding.max().ok_or_else(unconfined)?);
            }
        }
        folders.sort_unstable();
        let outermost = *folders.first().ok_or_else(unconfined)?;
        // A condition may name the very file, which the folder around it then confines.
        let is_file = outermost == path && !path.is_dir();
        let mut opened = path.parent().filter(|_| is_file).unwrap_or(outermost);
        let mut folder = Dir::open_ambient_dir(opened, cap_std::ambient_authority())?;
        // Each narrower folder is opened inside the last: a holder may have named a symbolic link.
        for inner in folders {
            if inner != path || folder.is_dir(below(inner, opened)) {
                folder = folder.open_dir(below(inner, opened))?;
                opened = inner;
            }
        }
        Ok(CheckedPath { folder, below: below(path, opened) })
    }
}

fn named_folders<'a>(link: &'a Link, capability: &Capability) -> Vec<&'a Path> {
    let rule = link.terms().rule_for(capability);
    let arguments = rule.and_then(|(_, rule)| rule.arguments.as_ref());
    let conditions = arguments.iter().flat_map(|arguments| &arguments.conditions);
    let folders = conditions.flat_map(|condition| match &condition.constraint {
        Constraint::PathUnder(folders) => &folders[..],
        _ => &[],
    });
    folders.map(Path::new).collect()
}

fn below(path: &Path, folder: &Path) -> PathBuf {
    Path::new(".").join(path.strip_prefix(folder).unwrap_or(path))
}

impl CheckedPath {
    /// Opens the file for reading.
    pub fn open(&self) -> io::Result<File> {
        self.folder.open(&self.below).map(cap_std::fs::File::into_std)
    }

    /// Creates the file, or empties it.
    pub fn create(&self) -> io::Result<File> {
        self.folder.create(&self.below).map(cap_std::fs::File::into_std)
    }

    /// The file's contents.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        self.folder.read(&self.below)
    }

    /// The file's contents, which must be UTF-8.
    pub fn read_to_string(&self) -> io::Result<String> {
        self.folder.read_to_string(&self.below)
    }

    /// Creates the file, or replaces its contents. It does not sync.
    pub fn write(&self, contents: impl AsRef<[u8]>) -> io::Result<()> {
        self.folder.write(&self.below, contents)
    }

    /// The confining folder and the path within it, for anything else that `cap_std` can do.
    pub fn parts(&self) -> (&Dir, &Path) {
        (&self.folder, &self.below)
    }
}
