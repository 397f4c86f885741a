//! Discovery: what is approved, and of that only what the caller's grant covers.

use std::sync::Arc;

use sealwire::Payload;
use serde_json::{Value, json};

use super::view::{Entry, Standing, View};
use super::{Gateway, Request};
use crate::Kind;
use crate::binding::CARRIED;
use crate::limits::LIST_TIMEOUT;
use crate::names::List;
use crate::rpc::{self, Answer, Fault};

/// No cache may keep it for another caller, or past a change.
fn uncached(mut result: Value) -> Answer {
    result["resultType"] = "complete".into();
    result["cacheScope"] = "private".into();
    result["ttlMs"] = 0.into();
    result["_meta"] = json!({rpc::SERVER_INFO: rpc::implementation()});
    Ok(result.to_string())
}

impl Gateway {
    /// The entries of this client's servers that a principal's grant covers, approved or not.
    async fn covered(&self, view: &View, principal: &str) -> Result<Vec<Arc<Entry>>, Fault> {
        let caller = self.caller(principal).await?;
        let mut covered = Vec::new();
        for entries in view.entries.chunk_by(|a, b| a.server == b.server) {
            if self.guest().is_some_and(|guest| guest.exclusion(&entries[0].server).is_some()) {
                continue;
            }
            let authority = match self.authority(&caller, &view.settings, &entries[0].server).await
            {
                Ok(authority) => authority,
                Err(error) => {
                    self.0
                        .notices
                        .send(format!("{} is hidden from {principal}: {error}", entries[0].server))
                        .ok();
                    continue;
                }
            };
            let is_covered = |entry: &Entry| match entry.pinned.kind {
                Kind::Resource => Payload::value(&json!({"uri": entry.exposed, CARRIED: null}))
                    .is_ok_and(|payload| authority.check(&entry.capability, &payload).is_ok()),
                _ => authority.covers(&entry.capability),
            };
            // A server's instructions go to whoever may use any of it.
            if entries.iter().any(|entry| is_covered(entry)) {
                let shown = entries
                    .iter()
                    .filter(|entry| entry.pinned.kind == Kind::Instructions || is_covered(entry));
                covered.extend(shown.cloned());
            }
        }
        Ok(covered)
    }

    pub(super) async fn list(&self, list: &List, request: &Request) -> Answer {
        if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
            return Err(Fault::params("this list is one page, so that cursor is not from here"));
        }
        let view = self.fresh_view(LIST_TIMEOUT, false).await?;
        let covered = self.covered(&view, &request.principal).await?;
        uncached(json!({list.field: Value::from_iter(served(&view, &covered, list.kind))}))
    }

    pub(super) async fn discover(&self, principal: &str) -> Answer {
        let view = self.fresh_view(LIST_TIMEOUT, false).await?;
        let covered = self.covered(&view, principal).await?;
        let is_waiting =
            |entry: &&Arc<Entry>| matches!(entry.standing, Standing::Unpinned | Standing::Changed);
        let mut sections = Vec::from_iter(match covered.iter().filter(is_waiting).count() {
            0 => None,
            count => Some(format!(
                "Sealwire is withholding {count} new or changed tools, prompts or resources until the user runs \
                 `sealwire mcp review`."
            )),
        });
        sections.extend(
            served(&view, &covered, Kind::Instructions)
                .filter_map(|one| Some(one["instructions"].as_str()?.into())),
        );
        let mut result = json!({
            "supportedVersions": [rpc::VERSION],
            "capabilities": {
                "tools": {"listChanged": true},
                "prompts": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "completions": {},
                "logging": {},
            },
        });
        if !sections.is_empty() {
            result["instructions"] = sections.join("\n\n").into();
        }
        uncached(result)
    }
}

fn served(view: &View, entries: &[Arc<Entry>], kind: Kind) -> impl Iterator<Item = Value> {
    let is_served = move |entry: &&Arc<Entry>| entry.pinned.kind == kind && view.is_shown(entry);
    entries.iter().filter(is_served).map(|entry| entry.served())
}
