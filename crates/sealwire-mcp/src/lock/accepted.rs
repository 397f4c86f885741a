//! What a person approved in this directory.
//!
//! The lock file is made to be shared, so merges, checkouts and tools change it. A private copy holds
//! what went through `approve`, and what is in force is the stricter of the two. The copy follows
//! whatever tightens the lock file, so undoing that needs a yes too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealwire::Result;

use super::{Approval, Lock, read, read_if_written, write};
use crate::config::Config;
use crate::labels::Caution;
use crate::{Files, Kind};

const ACCEPTED: &str = "accepted";

/// By name, what the lock file allows and no person here has said yes to.
pub type Loosened = BTreeMap<String, Loosening>;

pub enum Loosening {
    /// Nothing of that name was approved here.
    Added(Approval),
    /// It has another text, fewer labels, or is no longer marked for confirmation.
    Changed(Approval),
    /// A resource is gone, and a template may reach it without its labels.
    Removed,
}

impl Files {
    fn accepted_path(&self) -> Result<PathBuf> {
        self.private(ACCEPTED)
    }

    /// Version 1 kept no copy and served whatever the lock file had, so that becomes the first copy.
    pub(crate) fn carry_approvals_over(&self) -> Result<()> {
        let _turn = self.exclusively()?;
        let path = self.accepted_path()?;
        if path.exists() {
            return Ok(());
        }
        write(&path, &read(&self.lock_path(&self.config()?))?)
    }

    /// Whether a person has approved anything here.
    pub(crate) fn has_approvals(&self) -> bool {
        self.accepted_path().and_then(|path| read(&path)).is_ok_and(|all| !all.is_empty())
    }

    /// Records a person's yes. A running gateway follows at once. Returns the lock file's path.
    pub fn approve(&self, approvals: &[(String, Approval)]) -> Result<PathBuf> {
        let _turn = self.exclusively()?;
        let paths = [self.lock_path(&self.config()?), self.accepted_path()?];
        // A crash between the two leaves the stricter terms in force.
        for path in &paths {
            let mut lock = read(path)?;
            lock.extend(approvals.iter().cloned());
            write(path, &lock)?;
        }
        let [lock_path, _] = paths;
        Ok(lock_path)
    }

    /// Takes approvals away, and returns their names.
    pub fn withdraw(&self, is_named: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let _turn = self.exclusively()?;
        let mut withdrawn = Vec::new();
        for path in [self.lock_path(&self.config()?), self.accepted_path()?] {
            let mut lock = read(&path)?;
            let before = withdrawn.len();
            withdrawn.extend(lock.extract_if(.., |name, _| is_named(name)).map(|(name, _)| name));
            if withdrawn.len() > before {
                write(&path, &lock)?;
            }
        }
        withdrawn.sort();
        withdrawn.dedup();
        Ok(withdrawn)
    }

    /// The approvals that are in force. `watched` is given each file before it is read.
    pub(crate) fn approvals(
        &self,
        config: &Config,
        mut watched: impl FnMut(PathBuf) -> PathBuf,
    ) -> Result<(Lock, Loosened)> {
        // Halfway through `approve`, the two differ.
        let _turn = self.exclusively()?;
        let shared = read_if_written(&watched(self.lock_path(config)))?;
        let path = watched(self.accepted_path()?);
        let mut accepted = read(&path)?;
        // Editors and checkouts leave the file missing or blank for a moment, which withdraws nothing.
        let Some(shared) = shared else { return Ok(Default::default()) };
        let (in_force, loosened) = stricter(shared, accepted.clone());
        if tighten(&mut accepted, &in_force, &loosened) {
            write(&path, &accepted)?;
        }
        Ok((in_force, loosened))
    }
}

/// Returns whether `accepted` allowed more than is in force.
fn tighten(accepted: &mut Lock, in_force: &Lock, loosened: &Loosened) -> bool {
    let mut has_changed = false;
    accepted.retain(|name, approval| {
        let Some(now) = in_force.get(name) else {
            has_changed = true;
            return false;
        };
        let is_held = matches!(loosened.get(name), Some(Loosening::Removed));
        if !is_held && Caution::of(Some(now)) != Caution::of(Some(approval)) {
            has_changed = true;
            approval.clone_from(now);
        }
        true
    });
    has_changed
}

fn stricter(shared: Lock, mut accepted: Lock) -> (Lock, Loosened) {
    let mut in_force = Lock::new();
    let mut loosened = Loosened::new();
    for (name, wanted) in shared {
        let Some(mut approval) = accepted.remove(&name) else {
            loosened.insert(name, Loosening::Added(wanted));
            continue;
        };
        let wanted_terms = Caution::of(Some(&wanted));
        let both = wanted_terms.with(Caution::of(Some(&approval)));
        approval.labels = both.given;
        approval.confirm = both.confirm;
        if wanted.pin != approval.pin
            || wanted_terms.labels() != both.labels()
            || wanted.confirm != both.confirm
        {
            loosened.insert(name.clone(), Loosening::Changed(wanted));
        }
        in_force.insert(name, approval);
    }
    for (name, removed) in accepted.into_iter().filter(|(_, one)| one.kind == Kind::Resource) {
        let server = name.split('.').next().unwrap_or_default();
        let templates = Kind::Template.qualified(server, "");
        if in_force.keys().any(|other| other.starts_with(&templates)) {
            loosened.insert(name.clone(), Loosening::Removed);
            in_force.insert(name, Approval { confirm: true, ..removed });
        }
    }
    (in_force, loosened)
}

impl Loosening {
    /// The lock file's entry.
    pub fn wanted(&self) -> Option<&Approval> {
        match self {
            Self::Added(wanted) | Self::Changed(wanted) => Some(wanted),
            Self::Removed => None,
        }
    }

    /// Safe to print.
    pub fn describe(&self, in_force: Option<&Approval>) -> String {
        let Some(wanted) = self.wanted() else {
            return "the lock file has lost it, and a template may reach it; `sealwire mcp withdraw` \
                    takes it out"
                .into();
        };
        let terms = Caution::of(Some(wanted));
        match in_force {
            None => format!("the lock file approves it as {terms}, and nobody here has"),
            Some(approval) if approval.pin != wanted.pin => {
                format!("the lock file approves another text, as {terms}, and nobody here has")
            }
            Some(_) => format!(
                "the lock file was loosened to {terms}; it stays {} until a person says yes",
                Caution::of(in_force)
            ),
        }
    }
}
