//! Rules and quotas that name nothing that their server offers. Such a limit was meant for something
//! else, which would go unlimited, so that server's calls are denied until it is mended.

use std::collections::BTreeMap;

use sealwire::{Capability, Pattern};

use super::offers::Reach;
use super::view::Settings;

pub struct Unmatched {
    pub server: String,
    /// Whose rule it is. A quota is everyone's.
    principal: Option<String>,
    /// Safe to print, and free of the server's words.
    pub problem: String,
}

impl Unmatched {
    pub fn stops(&self, server: &str, principal: &str) -> bool {
        self.server == server && self.principal.as_ref().is_none_or(|own| own == principal)
    }
}

pub fn find(settings: &Settings, reach: &BTreeMap<String, Reach>) -> Vec<Unmatched> {
    let mut found = Vec::new();
    for (principal, pattern) in settings.config.patterns() {
        let Some((server, rest)) = pattern.as_str().split_once('.') else { continue };
        let Some(Reach::Up(offer)) = reach.get(server) else { continue };
        // A rule may name the gateway's own requests, as a standing grant does.
        if rest == "*" || (rest == "server.*" && principal.is_some()) {
            continue;
        }
        let offered = offer.pinned.iter().map(|one| one.kind.capability(server, one.own_name()));
        // What was approved counts too, so that a server that drops a tool does not stop its others.
        let approved = settings.lock.iter().filter_map(|(name, approval)| {
            let own = approval.kind.own_name(&approval.descriptor)?;
            (name.split_once('.')?.0 == server).then(|| approval.kind.capability(server, own))
        });
        if !offered.chain(approved).any(|capability| matches(pattern, &capability)) {
            let problem = format!(
                "in mcp.toml, {} matches nothing that {server} offers; `sealwire mcp status` has the names",
                crate::config::describe_limit(principal, pattern)
            );
            let principal = principal.map(Into::into);
            found.push(Unmatched { server: server.into(), principal, problem });
        }
    }
    found
}

fn matches(pattern: &Pattern, capability: &str) -> bool {
    capability.parse::<Capability>().is_ok_and(|capability| pattern.matches(&capability))
}
