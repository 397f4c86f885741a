//! What a caller is shown of the capabilities that a node serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use sealwire_proto::Pattern;
use sealwire_proto::admission::{Policy, check_reach};
use sealwire_proto::grant::Link;
use sealwire_proto::member::MemberId;

/// What each member says of its handlers, as JSON. They say it on each link, so the log keeps none.
#[derive(Default)]
pub struct Descriptions(BTreeMap<Pattern, Vec<Described>>);

struct Described {
    /// `None` once it has left, for as long as no other describes its pattern.
    member: Option<MemberId>,
    json: Arc<str>,
}

impl Descriptions {
    pub fn add(&mut self, member: MemberId, pattern: Pattern, json: String) {
        let all = self.0.entry(pattern).or_default();
        // A pool's members mostly say the same.
        let known = all.iter().find(|it| *it.json == json).map(|it| it.json.clone());
        all.retain(|it| it.member.is_some_and(|other| other != member));
        all.push(Described { member: Some(member), json: known.unwrap_or_else(|| json.into()) });
    }

    /// `handled` are the patterns that are still served or awaited.
    pub fn remove(&mut self, member: MemberId, handled: &[Pattern]) {
        self.0.retain(|pattern, _| handled.binary_search(pattern).is_ok());
        for all in self.0.values_mut() {
            match &mut all[..] {
                [only] if only.member == Some(member) => only.member = None,
                _ => all.retain(|it| it.member != Some(member)),
            }
        }
    }

    /// That of the newest member to have the handler which would get a call of `pattern`.
    pub fn of(&self, pattern: &Pattern, handled: &[Pattern]) -> Option<String> {
        let covering = handled.iter().filter(|handler| handler.covers(pattern));
        let handler = covering.max_by_key(|handler| handler.specificity())?;
        Some(self.0.get(handler)?.last()?.json.to_string())
    }
}

/// The served patterns that `chain` covers.
pub fn covered_patterns(policy: &Policy, chain: &Link) -> Vec<Pattern> {
    let handled = policy.handlers();
    let root = chain.root();
    let trusted =
        policy.roots().into_iter().filter(|(of, _)| *of == root).map(|(_, pattern)| pattern);
    let granted =
        chain.links().flat_map(|link| &link.terms().rules).map(|rule| rule.pattern.clone());
    // A handler may serve a whole pattern, of which the grant covers only a part.
    let mut shown: Vec<_> = handled.iter().cloned().chain(granted).chain(trusted).collect();
    shown.retain(|pattern| {
        let Some(sample) = pattern.sample() else { return false };
        !sample.needs_no_rule()
            && handled.iter().any(|handler| handler.covers(pattern))
            && policy.trusts(&root, Some(&sample))
            && chain.links().all(|link| check_reach(link, &policy.identity(), &sample).is_ok())
    });
    shown.sort_unstable();
    shown.dedup();
    shown
}
