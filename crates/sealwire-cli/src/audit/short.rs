//! Finds what a short id stands for, in the logs on this machine. A node is not searched, since it
//! would have to send its whole log.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use sealwire::audit::{Local, Source, Subject};
use sealwire::log::{Filter, Row};
use sealwire::{Digest, Identity};

use super::Opened;

/// The last characters by which an identity or a task is shown.
const TAIL_CHARS: usize = 8;
/// The first digits by which a grant is shown.
const GRANT_DIGITS: usize = 12;
/// A row names only its chain's last link. The others take a proof, for at most so many chains.
const CHAINS_MAX: usize = 2000;

/// Those that have been found, since a page asks again and again.
#[derive(Default)]
pub struct ShortIds {
    identities: Mutex<HashMap<String, Identity>>,
    tasks: Mutex<HashMap<String, Subject>>,
    grants: Mutex<HashMap<String, Digest>>,
}

/// How a task that has no name is shown.
pub fn of_task(uuid: impl ToString) -> String {
    let text = uuid.to_string();
    format!("…{}", &text[text.len() - TAIL_CHARS..])
}

fn bare(text: &str) -> &str {
    text.trim().trim_start_matches(['…', '.'])
}

pub fn is_identity(text: &str) -> bool {
    bare(text).len() == TAIL_CHARS && bare(text).bytes().all(|it| it.is_ascii_alphanumeric())
}

pub fn is_task(text: &str) -> bool {
    bare(text).len() == TAIL_CHARS && bare(text).bytes().all(|it| it.is_ascii_hexdigit())
}

pub fn is_grant(text: &str) -> bool {
    (GRANT_DIGITS..64).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit())
}

/// The one value that `text` stands for, from `known` or else from `search`.
fn look_up<T: Copy>(
    known: &Mutex<HashMap<String, T>>,
    text: &str,
    search: impl FnOnce() -> Result<Vec<T>>,
) -> Result<Option<T>> {
    if let Some(value) = known.lock().get(text) {
        return Ok(Some(*value));
    }
    match search()?[..] {
        [] => Ok(None),
        [value] => Ok(Some(*known.lock().entry(text.into()).or_insert(value))),
        ref all => bail!("{text} could mean {} things in these logs; write it whole", all.len()),
    }
}

fn ending_in<T: Display + Eq + Hash>(all: HashSet<T>, text: &str) -> impl Iterator<Item = T> {
    all.into_iter().filter(move |it| it.to_string().ends_with(bare(text)))
}

impl Opened {
    /// By a name, a whole identity or its short form.
    pub fn identity(&self, text: &str) -> Result<Identity> {
        let unknown = match self.names.resolve(text.trim()) {
            Ok(peer) => return Ok(peer.identity()),
            Err(error) if is_identity(text) => error,
            Err(error) => return Err(error.into()),
        };
        let search = || {
            let mut all = HashSet::from_iter(self.sources.iter().filter_map(|log| log.owner()));
            self.each_row(|_, row| {
                let parties = [row.sender, row.receiver, row.carrier, row.originator, row.root];
                all.extend(parties.into_iter().flatten());
            })?;
            Ok(ending_in(all, text).collect())
        };
        Ok(look_up(&self.short_ids.identities, text, search)?.ok_or(unknown)?)
    }

    /// The task of this name, UUID or short UUID, of one originator or of any.
    pub fn subject(&self, task: &str, originator: Option<&str>) -> Result<Subject> {
        let named = Subject::named(task);
        let search = || {
            // A name may look like a short UUID.
            let first = Filter { task: Some(named.uuid), limit: Some(1), ..Filter::default() };
            let has_it =
                |log: &Local| log.rows(&first).is_ok_and(|mut rows| rows.any(|it| it.is_ok()));
            if self.sources.iter().filter_map(|source| source.as_local()).any(has_it) {
                return Ok(vec![named]);
            }
            let mut all = HashSet::new();
            self.each_row(|_, row| {
                all.extend(row.task.filter(|it| it.to_string().ends_with(bare(task))));
            })?;
            Ok(all.into_iter().map(Subject::from).collect())
        };
        let found =
            if is_task(task) { look_up(&self.short_ids.tasks, task, search)? } else { None };
        let originator = originator.map(|text| self.identity(text)).transpose()?;
        Ok(Subject { originator, ..found.unwrap_or(named) })
    }

    /// By the first digits of its digest.
    pub fn grant(&self, digits: &str) -> Result<Digest> {
        let is_meant = |digest: &Digest| digest.to_string().starts_with(&digits.to_lowercase());
        let search = || {
            let mut chains = HashMap::new();
            self.each_row(|log, row| {
                chains.extend(row.grant.map(|grant| (grant, (log, row.position))));
            })?;
            let mut found = BTreeSet::from_iter(chains.keys().copied().filter(is_meant));
            let unopened = if found.is_empty() { CHAINS_MAX } else { 0 };
            for (log, position) in chains.into_values().take(unopened) {
                let steps =
                    log.prove(position, false).into_iter().flat_map(|it| it.trace().steps.clone());
                let links = steps.flat_map(|it| [it.grants, it.approvals, it.delegated.concat()]);
                found.extend(links.flatten().map(|link| link.digest).filter(is_meant));
            }
            Ok(Vec::from_iter(found))
        };
        let found = look_up(&self.short_ids.grants, digits, search)?;
        found.with_context(|| format!("no grant {digits} was found; write its whole digest"))
    }

    fn each_row<'a>(&'a self, mut take: impl FnMut(&'a Local, Row)) -> Result<()> {
        for log in self.sources.iter().filter_map(|source| source.as_local()) {
            for row in log.rows(&Filter { without_names: true, ..Filter::default() })? {
                take(log, row?);
            }
        }
        Ok(())
    }
}
