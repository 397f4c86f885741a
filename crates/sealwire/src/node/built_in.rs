//! The capabilities that every serving node has.

use sealwire_proto::Pattern;
use sealwire_proto::admission::Remaining;
use sealwire_proto::capability::{DISCOVER, REMAINING};
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;

use crate::engine::Query;
use crate::model::description::{Described, Discovery};
use crate::{Description, Handler, HandlerError, Payload, Request};
use sealwire_proto::grant::bundle::LoneChain;

pub fn handlers() -> [(&'static str, Handler); 3] {
    [
        (DISCOVER, Handler::new(discover).idempotent()),
        (REMAINING, Handler::new(tell_remaining).idempotent()),
        (crate::COMPARE_AND_SET, Handler::new(crate::node::register::serve)),
    ]
}

async fn discover(request: Request<Option<Discovery>>) -> Result<Payload, HandlerError> {
    let (queue, chain) = (request.node().queue(), LoneChain(request.grant().chain().clone()));
    if !request.args.as_ref().is_some_and(|it| it.describe) {
        return Ok(Payload::value(&queue.query::<Vec<Pattern>>(Query::Discover(chain)).await?)?);
    }
    let all: Vec<(Pattern, Option<String>)> = queue.query(Query::Describe(chain)).await?;
    let described = all.into_iter().map(|(pattern, json)| {
        // One remote member's must not spoil the whole reply.
        let about = json.and_then(|json| serde_json::from_str::<Description>(&json).ok());
        let about = about.filter(|about| about.to_json(&pattern).is_ok());
        Described { pattern, about }
    });
    Ok(Payload::value(&Vec::from_iter(described))?)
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
