//! The capabilities that every serving node has.

use sealwire_proto::Pattern;
use sealwire_proto::admission::Remaining;
use sealwire_proto::capability::{DISCOVER, REMAINING};
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;

use crate::engine::Query;
use crate::{Handler, HandlerError, Request};
use sealwire_proto::grant::bundle::LoneChain;

pub fn handlers() -> [(&'static str, Handler); 3] {
    [
        (DISCOVER, Handler::new(discover).idempotent()),
        (REMAINING, Handler::new(tell_remaining).idempotent()),
        (crate::COMPARE_AND_SET, Handler::new(crate::node::register::serve)),
    ]
}

async fn discover(request: Request<()>) -> Result<Vec<Pattern>, HandlerError> {
    let chain = LoneChain(request.grant().chain().clone());
    Ok(request.node().queue().query(Query::Discover(chain)).await?)
}

async fn tell_remaining(request: Request<Grant>) -> Result<Vec<Remaining>, HandlerError> {
    let grant = request.args.clone();
    let caller = request.sender();
    let is_party = |link: &sealwire_proto::grant::Link| {
        [link.terms().issuer, link.terms().holder].contains(&caller)
    };
    if grant.chain().check_links().is_err() || !grant.chain().ancestry().any(is_party) {
        return Err("only an issuer or holder in a grant's chain may ask what is left of it".into());
    }
    let chain = LoneChain(grant.chain().clone());
    Ok(request.node().queue().query(Query::Remaining(chain)).await?)
}
