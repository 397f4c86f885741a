//! Naming counts, so that issuing a grant again continues its count.
//!
//! | The grant | Its count is named by |
//! |---|---|
//! | has a key | that key |
//! | is a task's own | the task alone |
//! | is otherwise task-bound | its holder, its rule, its place among equal rules, and a handler's request |
//! | is standing or message-scoped | nothing, so it has a count of its own |
//!
//! A receiver keeps names apart by issuer and task. A name is hashed with a secret, since it outlives
//! erasure and would let keys and exact payloads be guessed.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::{CountName, Draft, RuleDraft};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::{Digest, Keypair, TaskId};
use smallvec::SmallVec;

use super::Signer;

/// Remote members are given it, so that their grants go on with the same counts.
pub fn count_secret(key: &Keypair) -> Digest {
    Digest::of(&[b"sealwire count\0", key.seed()])
}

/// How many equal rules have been issued since a task was opened.
#[derive(Debug, Default)]
pub struct Places {
    /// In a handler, what tells its request from others.
    request: Option<Digest>,
    taken: Mutex<HashMap<CountName, u64>>,
}

impl Places {
    pub fn new(request: Option<Digest>) -> Self {
        Self { request, taken: Mutex::default() }
    }

    fn take(&self, rule: CountName) -> u64 {
        let mut taken = self.taken.lock();
        let next = taken.entry(rule).or_default();
        *next += 1;
        *next - 1
    }
}

/// What stays the same when a request is handled again. `id` stands in for a key.
pub fn request_name(task: &TaskId, key: Option<&str>, id: &[u8]) -> Digest {
    match key {
        Some(key) => Digest::of(&[b"key", &task.encode(), key.as_bytes()]),
        None => Digest::of(&[b"id", id]),
    }
}

#[derive(Default)]
pub enum Basis {
    #[default]
    Place,
    Key(String),
    Task,
}

/// What a grant's counts are named from, besides its terms.
#[derive(Default)]
pub struct Naming {
    pub basis: Basis,
    /// With none, the grant opens its task anew.
    pub places: Option<Arc<Places>>,
    pub request: Option<Digest>,
    /// Each rule as its author wrote it, with all its patterns, in the draft's rules.
    pub groups: SmallVec<[Range<usize>; 1]>,
    /// The name that its task was given, unless that was a UUID.
    pub task_name: Option<Arc<str>>,
}

/// Names the counts of grants that are issued together.
pub struct Namer<'a> {
    signer: &'a Signer,
    /// For those that open their task anew.
    fresh: Option<Arc<Places>>,
    taken: Vec<(Arc<Places>, CountName)>,
}

impl<'a> Namer<'a> {
    pub(super) fn new(signer: &'a Signer) -> Self {
        Self { signer, fresh: None, taken: Vec::new() }
    }

    pub fn name(&mut self, draft: &mut Draft, mut naming: Naming) {
        let mut groups = std::mem::take(&mut naming.groups);
        groups.retain(|group| draft.rules.get(group.start).is_some_and(RuleDraft::is_counted));
        // Budgets first, so that adding a rule with only uses moves no budget to another count.
        groups.sort_by_cached_key(|group| {
            let rules = &draft.rules[group.clone()];
            let field = rules[0].budget.as_ref().map(|budget| budget.field.to_string());
            (field.is_none(), field, rules.iter().map(|rule| rule.pattern.clone()).min())
        });
        for (index, group) in groups.iter().enumerate() {
            let audience = draft.rules[group.start].audience;
            let shares_keeper = |other: &&Range<usize>| {
                let theirs = draft.rules[other.start].audience;
                theirs == audience || theirs.is_none() || audience.is_none()
            };
            let number = groups[..index].iter().filter(shares_keeper).count() as u64;
            let name = match &naming.basis {
                Basis::Key(key) => {
                    Some(self.hash(&[b"key", &number.to_be_bytes(), key.as_bytes()]))
                }
                Basis::Task => Some(self.hash(&[b"task", &number.to_be_bytes()])),
                Basis::Place => self.by_place(draft, &draft.rules[group.clone()], &naming),
            };
            for rule in &mut draft.rules[group.clone()] {
                rule.count = name;
            }
        }
    }

    /// A grant that was not issued must not move those after it to other counts.
    pub fn give_back(self) {
        for (places, rule) in self.taken {
            places.taken.lock().entry(rule).and_modify(|next| *next -= 1);
        }
    }

    fn by_place(
        &mut self,
        draft: &Draft,
        rules: &[RuleDraft],
        naming: &Naming,
    ) -> Option<CountName> {
        let task = draft.task.or_else(|| draft.parent.as_ref()?.task());
        let is_message_scoped = rules[0].uses == Some(1) && rules[0].payload.is_some();
        let Some(task) = task.filter(|_| !is_message_scoped) else {
            // Several patterns need a name to share.
            return (rules.len() > 1).then(rand::random);
        };
        let places =
            naming.places.as_ref().unwrap_or_else(|| self.fresh.get_or_insert_default()).clone();
        let request = naming.request.or(places.request).encode();
        let rule =
            self.hash(&[b"rule", &task.encode(), &draft.holder.0, &request, &describe(rules)]);
        let place = places.take(rule);
        self.taken.push((places, rule));
        Some(self.hash(&[b"place", &rule, &place.to_be_bytes()]))
    }

    fn hash(&self, parts: &[&[u8]]) -> CountName {
        let digest = Digest::of(&[&self.signer.count_secret().0, &Digest::of(parts).0]);
        digest.0.as_chunks().0[0]
    }
}

/// The same bytes for equal rules, in whatever order their parts were written.
fn describe(rules: &[RuleDraft]) -> Vec<u8> {
    fn put_set<'a, T: Wire + 'a>(out: &mut Vec<u8>, items: impl Iterator<Item = &'a T>) {
        let mut encoded: Vec<_> = items.map(Wire::encode).collect();
        encoded.sort_unstable();
        encoded.dedup();
        (encoded.len() as u64).put(out);
        out.extend(encoded.concat());
    }
    let rule = &rules[0];
    let mut out = Vec::with_capacity(256);
    put_set(&mut out, rules.iter().map(|rule| &rule.pattern));
    put_set(&mut out, rule.arguments.iter().flat_map(|arguments| &arguments.conditions));
    put_set(&mut out, rule.approvers.iter().flat_map(|approvers| &approvers.among));
    rule.arguments.as_ref().map(|arguments| arguments.open).put(&mut out);
    rule.approvers.as_ref().map(|approvers| approvers.needed).put(&mut out);
    rule.audience.put(&mut out);
    rule.uses.put(&mut out);
    rule.budget.put(&mut out);
    let payload = rule.payload.as_ref();
    payload.map(|(payload, _)| payload.view().normal_commitment(&[0; 16])).put(&mut out);
    out
}
