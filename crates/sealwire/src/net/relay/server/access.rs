//! Whom a relay serves.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use foldhash::HashSet;
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::Link;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::{Identity, Time, Verifier};

use super::certificate::Certificate;
use super::meters::Cause;
use crate::model::options::relay::RelayOptions;
use crate::model::relay::RelayUrl;
use crate::net::relay::frame::Hello;

pub struct Access {
    allowed: HashSet<Identity>,
    denied: HashSet<Identity>,
    urls: Vec<RelayUrl>,
}

/// What a client whose key is proven may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    /// A host, for as long as the relay runs.
    Allowed,
    /// A host that counts against `account`: the key to which an allowed one gave the grant. So
    /// delegating to many keys gains it nothing.
    Holder { account: Identity, until: Time },
    /// A caller of this key, if that is a host.
    Caller(Identity),
}

/// Why not, for the metrics and for the client.
pub type Refusal = (Cause, String);

/// Whether `url` can be no other relay's, which could pass a proof on and pose as its node.
fn leads_only_to(url: &RelayUrl, local: SocketAddr, certificate: Option<&Certificate>) -> bool {
    let ip = local.ip().to_canonical();
    let is_own_host = match certificate {
        Some(certificate) => {
            let domain = url.host.split_once('.').map_or("", |(_, domain)| domain);
            let sibling = RelayUrl { host: format!("any-other-name.{domain}"), ..url.clone() };
            certificate.names(url) && !certificate.names(&sibling)
        }
        None if url.host == "localhost" => ip.is_loopback(),
        None => url.host.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(ip),
    };
    is_own_host && (url.is_secure, url.port) == (certificate.is_some(), local.port())
}

impl Access {
    pub fn new(options: &RelayOptions) -> Self {
        Self {
            allowed: options.allow.iter().copied().collect(),
            denied: options.deny.iter().copied().collect(),
            urls: options.urls.clone(),
        }
    }

    pub fn judge(
        &self,
        hello: &Hello,
        (challenge, signature): (&[u8; 32], &[u8; 64]),
        (local, certificate): (SocketAddr, Option<&Certificate>),
        now: Time,
    ) -> Result<Pass, Refusal> {
        if !hello.is_signed(challenge, signature) {
            return Err((Cause::BadProof, "the hello is not signed by its key".into()));
        }
        let is_own_url = match self.urls.is_empty() {
            true => leads_only_to(&hello.url, local, certificate),
            false => self.urls.contains(&hello.url),
        };
        if !is_own_url {
            let own = Vec::from_iter(self.urls.iter().map(ToString::to_string)).join(" or ");
            let why = match own.is_empty() {
                true => format!(
                    "this relay does not go by {}; give it `--url` for each URL that nodes use",
                    hello.url
                ),
                false => format!("this relay goes by {own}; use that, or give it one more `--url`"),
            };
            return Err((Cause::BadProof, why));
        }
        let key = hello.key;
        match (hello.callee, &hello.grant) {
            _ if self.denied.contains(&key) => Err((Cause::NotAllowed, format!("{key} is denied"))),
            (Some(callee), _) => Ok(Pass::Caller(callee)),
            _ if self.allowed.contains(&key) => Ok(Pass::Allowed),
            (None, Some(grant)) => self
                .judge_grant(key, grant, now)
                .map_err(|why| (Cause::BadGrant, format!("the grant {why}"))),
            (None, None) => Err((
                Cause::NotAllowed,
                format!(
                    "{key} is not allowed; add it to the relay's `--allow`, or give the node a \
                     `relay_grant` from a key that is"
                ),
            )),
        }
    }

    fn judge_grant(&self, key: Identity, grant: &Bytes, now: Time) -> Result<Pass, String> {
        let LoneChain(chain) = LoneChain::decode(grant).map_err(|_| "is malformed")?;
        let mut terms = chain.ancestry().map(Link::terms);
        let given = terms.clone().find(|terms| self.allowed.contains(&terms.issuer));
        let account = given.ok_or("is from no key that this relay allows")?.holder;
        let is_denied = |key| self.denied.contains(key);
        if chain.terms().holder != key {
            Err("is for another key".into())
        } else if terms.clone().any(|it| is_denied(&it.issuer) || is_denied(&it.holder)) {
            Err("has passed through a key that is denied".into())
        } else if chain.check_links().is_err() {
            Err("is an approval, a member grant or a broken chain".into())
        } else if chain.expires() <= now {
            Err(format!("expired at {:.0}", chain.expires()))
        } else if terms.any(|terms| terms.not_before > now + CLOCK_TOLERANCE) {
            Err("is not valid yet".into())
        } else if !Verifier::default().are_sealed(chain.ancestry()) {
            Err("is not signed by its issuer".into())
        } else {
            Ok(Pass::Holder { account, until: chain.expires() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_name_a_relay_goes_only_by_the_address_at_which_it_was_reached() {
        let takes = |url: &str, local: &str| {
            leads_only_to(&url.parse().unwrap(), local.parse().unwrap(), None)
        };
        assert!(takes("http://10.0.0.1:7480", "[::ffff:10.0.0.1]:7480"));
        assert!(takes("http://localhost:7480", "[::1]:7480"));
        for other in [
            "http://10.0.0.2",
            "http://10.0.0.1:81",
            "https://10.0.0.1:80",
            "http://localhost",
            "http://relay.test",
        ] {
            assert!(!takes(other, "10.0.0.1:80"), "{other}");
        }
    }
}
