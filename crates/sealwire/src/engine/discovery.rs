//! What a caller is shown of the capabilities that a node serves.

use sealwire_proto::admission::{Policy, check_reach};
use sealwire_proto::grant::Link;
use sealwire_proto::{Capability, Pattern};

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
        let Some(sample) = sample(pattern) else { return false };
        !sample.needs_no_rule()
            && handled.iter().any(|handler| handler.covers(pattern))
            && policy.trusts(&root, Some(&sample))
            && chain.links().all(|link| check_reach(link, &policy.identity(), &sample).is_ok())
    });
    shown.sort_unstable();
    shown.dedup();
    shown
}

/// A capability that stands for a pattern: itself, or one under it that no narrower rule names.
fn sample(pattern: &Pattern) -> Option<Capability> {
    pattern.as_str().replace('*', "-").parse().ok()
}
