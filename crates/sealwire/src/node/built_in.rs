//! The capabilities that every serving node has.

use sealwire_proto::admission::{Remaining, check_reach, remaining};
use sealwire_proto::capability::{DISCOVER, REMAINING};
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::{Capability, Pattern};

use crate::{Handler, HandlerError, Request};

pub fn handlers() -> [(&'static str, Handler); 3] {
    [
        (DISCOVER, Handler::new(discover).idempotent()),
        (REMAINING, Handler::new(tell_remaining).idempotent()),
        (crate::COMPARE_AND_SET, Handler::new(crate::node::register::serve)),
    ]
}

async fn discover(request: Request<()>) -> Result<Vec<Pattern>, HandlerError> {
    let grant = request.grant();
    let covered = request.node().queue().ask(move |writer| {
        let (policy, chain) = (writer.ledger().policy(), grant.chain());
        let (handled, root) = (policy.handlers(), chain.root());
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
        Ok(shown)
    });
    Ok(covered.await?)
}

/// A capability that stands for a pattern: itself, or one under it that no narrower rule names.
fn sample(pattern: &Pattern) -> Option<Capability> {
    pattern.as_str().replace('*', "-").parse().ok()
}

async fn tell_remaining(request: Request<Grant>) -> Result<Vec<Remaining>, HandlerError> {
    let (grant, caller) = (request.args.clone(), request.sender());
    let is_party = |link: &sealwire_proto::grant::Link| {
        [link.terms().issuer, link.terms().holder].contains(&caller)
    };
    if grant.chain().check_links().is_err() || !grant.chain().ancestry().any(is_party) {
        return Err("only an issuer or holder in a grant's chain may ask what is left of it".into());
    }
    let left = request
        .node()
        .queue()
        .ask(move |writer| Ok(remaining(writer.ledger().policy(), writer.log(), grant.chain())?));
    Ok(left.await?)
}
