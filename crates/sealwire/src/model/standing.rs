//! The standing grants that a node works under, and when each needs renewing.

use sealwire_proto::grant::Link;
use sealwire_proto::{Digest, Identity, Pattern, Time};
use serde::{Deserialize, Serialize};

use crate::Aliases;
use crate::model::limits::{RENEWAL_NOTICE_MAX, RENEWAL_SHARE};
use crate::model::text::span;

/// A standing grant that this node holds, and has opened a task or issued a grant under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StandingGrant {
    /// What names it in logs and revocations.
    pub digest: Digest,
    /// Whom to ask for the next one.
    pub issuer: Identity,
    /// What it allows.
    pub patterns: Vec<Pattern>,
    /// When it ends, and with it all tasks under it and their queued requests.
    pub expires: Time,
    /// Negative once it has expired.
    pub seconds_left: f64,
    /// Whether it is in the last third of its life, with 30 days left at most, or has expired.
    pub needs_renewal: bool,
}

impl StandingGrant {
    pub(crate) fn of(link: &Link, now: Time) -> Self {
        let terms = link.terms();
        let expires = link.expires();
        Self {
            digest: link.digest(),
            issuer: terms.issuer,
            patterns: terms.rules.iter().map(|rule| rule.pattern.clone()).collect(),
            expires,
            seconds_left: expires.since(now).as_secs_f64() - now.since(expires).as_secs_f64(),
            needs_renewal: needs_renewal(link, now),
        }
    }
}

pub fn needs_renewal(link: &Link, now: Time) -> bool {
    let expires = link.expires();
    let notice = expires.since(link.terms().not_before) / RENEWAL_SHARE;
    now + notice.min(RENEWAL_NOTICE_MAX) >= expires
}

/// Says whose it is and when it ends, and none of its terms.
pub fn warn_of_end(link: &Link, now: Time, names: &Aliases) {
    let issuer = names.name(&link.terms().issuer);
    let expires = link.expires();
    if expires > now {
        tracing::warn!(
            "the standing grant from {issuer} expires in {}, at {expires:.0}, and its tasks and their \
             queued requests end with it; ask for a new one",
            span(expires.since(now))
        );
    } else {
        tracing::warn!(
            "the standing grant from {issuer} expired at {expires:.0}; ask for a new one"
        );
    }
}
