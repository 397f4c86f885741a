//! What a directory keeps of grants and approvals, which are issued outside any log. Each is one
//! line in a file of its own.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use sealwire_proto::Digest;
use uuid::Uuid;

use super::Directory;
use crate::revocation::standing::rank;
use crate::{ApprovalRequest, Error, Grant, Identity, Issuer, Peer, Result};

const APPROVAL_REQUESTS: &str = "approval-requests";
const AUDIENCES: &str = "audiences";
const HOLDERS: &str = "holders";
const TASKS: &str = "tasks";
const STANDING: &str = "standing";

fn file_of(folder: &str, identity: &Identity) -> String {
    format!("{folder}/{}", identity.to_string().trim_start_matches("did:key:"))
}

fn unless_absent<T>(read: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::io(format!("read {}", path.display()))),
    }
}

/// What cannot be understood is an error, so that it is never written over.
fn read_line<T: FromStr<Err: Display>>(path: &Path) -> Result<Option<T>> {
    let line = unless_absent(fs::read_to_string(path), path)?;
    line.map(|line| line.trim().parse()).transpose().map_err(|error| {
        Error::Invalid(format!(
            "{}: {error}. If a newer release wrote the file, upgrade Sealwire; otherwise remove it",
            path.display()
        ))
    })
}

impl Directory {
    /// Keeps the best grant that this identity holds from each root, because receivers ask anybody
    /// who is not a root to show one with a revocation.
    #[doc(hidden)]
    pub fn keep_standing(&self, held: &Grant) -> Result<()> {
        let (root, holder) = (held.chain().root(), held.terms().holder);
        let name = file_of(STANDING, &root);
        let kept = self.saved::<Grant>(&name)?;
        if root == holder || kept.is_some_and(|kept| rank(kept.chain()) >= rank(held.chain())) {
            return Ok(());
        }
        // Without the salts, which would let exact payloads be guessed.
        self.save(&name, &Grant::new(held.chain().clone(), Vec::new())).map(drop)
    }

    /// Keeps what a later revocation must know of these grants, to tell whose task a name means: who
    /// has standing authority from them, and which tasks they begin.
    #[doc(hidden)]
    pub fn keep_issued(&self, issuer: &Issuer, grants: &[Grant]) -> Result<()> {
        let own = issuer.identity();
        let others = grants.iter().map(Grant::terms).filter(|terms| terms.holder != own);
        let standing: BTreeSet<_> = others.filter(|t| t.task.is_none()).map(|t| t.holder).collect();
        let tasks = grants.iter().filter(|grant| grant.chain().binds_task());
        let tasks: BTreeSet<_> = tasks.filter_map(|grant| Some(grant.terms().task?.uuid)).collect();
        standing.iter().try_for_each(|holder| self.save_once(&file_of(HOLDERS, holder), holder))?;
        tasks.iter().try_for_each(|task| self.save_once(&format!("{TASKS}/{task}"), task))
    }

    /// An address replaces the one that was kept. With none, that one stays.
    pub(crate) fn keep_audience(&self, peer: &Peer) -> Result<()> {
        let name = file_of(AUDIENCES, &peer.identity());
        match self.saved::<Peer>(&name)? {
            Some(kept) if kept == *peer || peer.addresses().is_empty() => Ok(()),
            _ => self.save(&name, peer).map(drop),
        }
    }

    pub(crate) fn audiences(&self) -> Result<Vec<Peer>> {
        self.kept(AUDIENCES)
    }

    /// Whose task one of this UUID must be, going by `keep_issued`: `own`, or else any of those that
    /// were given standing authority.
    pub(crate) fn possible_originators(&self, task: Uuid, own: Identity) -> Result<Vec<Identity>> {
        if self.path.join(format!("{TASKS}/{task}")).exists() {
            Ok(vec![own])
        } else {
            self.kept(HOLDERS)
        }
    }

    pub(crate) fn standing(&self) -> Result<Vec<Grant>> {
        self.kept(STANDING)
    }

    fn kept<T: FromStr<Err: Display>>(&self, folder: &str) -> Result<Vec<T>> {
        let folder = self.path.join(folder);
        let paths =
            fs::read_dir(&folder).and_then(|files| files.map(|it| Ok(it?.path())).collect());
        let paths: Vec<PathBuf> = unless_absent(paths, &folder)?.unwrap_or_default();
        let whole = paths.iter().filter(|path| path.extension().is_none());
        whole.filter_map(|path| read_line(path).transpose()).collect()
    }

    /// Keeps an approval request, which holds the call's arguments, where only the owner can read it.
    #[doc(hidden)]
    pub fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf> {
        let digest = Digest::of(&[request.to_string().as_bytes()]).to_string();
        self.save(&format!("{APPROVAL_REQUESTS}/{}", &digest[..16]), request)
    }

    pub(crate) fn approval_requests(&self) -> PathBuf {
        self.path.join(APPROVAL_REQUESTS)
    }

    /// For a file whose name says all that is in it.
    fn save_once<T: FromStr<Err: Display> + Display>(&self, name: &str, line: &T) -> Result<()> {
        self.saved::<T>(name)?.map_or_else(|| self.save(name, line).map(drop), |_| Ok(()))
    }

    fn saved<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        read_line(&self.path.join(name))
    }

    fn save(&self, name: &str, line: &impl Display) -> Result<PathBuf> {
        let (_lock, path) = (self.lock()?, self.path.join(name));
        path.parent().map(|folder| Self::new(folder).create()).transpose()?;
        self.write_private(name, format!("{line}\n").as_bytes()).map(|()| path)
    }
}
