//! One envelope, as `audit show` gives it.

use anyhow::{Context, Result};
use sealwire::audit::{self, Details, GrantLink, Sighting};
use sealwire::log::{Filter, Row};
use sealwire::{Identity, Position};
use serde_json::{Value, json};

use super::api::Api;
use super::asked::Asked;
use crate::audit::trace;

impl Api {
    pub fn detail(&self, asked: &Asked) -> Result<Value> {
        let (details, command) = self.find(asked)?;
        let Details { row, refusal, step, .. } = &details;
        let names = &self.opened.names;
        let payload = |row: &Row| row.payload.as_ref().map(audit::payload_text);
        let reply = |row: &Row| json!({ "position": row.position, "payload": payload(row) });
        let authority = step.as_ref().map(|step| {
            let grants = step.grants.iter().enumerate().map(|(index, link)| {
                let failed = refusal.as_ref().filter(|refusal| refusal.link == Some(index));
                self.grant(link, failed.map(|refusal| &refusal.failing[..]))
            });
            let delegated = step.delegated.iter().filter_map(|chain| chain.last());
            let sighting = |it: &Sighting| trace::sighting(it, step.sent, names);
            let members = step.sightings.iter().flat_map(|it| &it.members);
            json!({
                "grants": Vec::from_iter(grants),
                "approvals": Vec::from_iter(step.approvals.iter().map(|it| self.grant(it, None))),
                "delegated": Vec::from_iter(delegated.map(|it| self.grant(it, None))),
                "sightings": Vec::from_iter(step.sightings.iter().map(sighting)),
                "members": Vec::from_iter(members.map(|member| member.id)),
                "is_authentic": step.is_authentic,
            })
        });
        Ok(json!({
            "row": self.row(details.node, row),
            "summary": details.summary,
            "refusal": refusal,
            "step": authority,
            "payload": payload(row),
            "payload_bytes": row.payload_bytes,
            "error": row.error,
            "traceback": row.traceback,
            "replies": Vec::from_iter(details.replies.iter().map(reply)),
            "replies_left_out": details.replies_left_out,
            "key": row.key,
            "deadline": row.deadline.map(|deadline| format!("{deadline:.3}")),
            "digest": row.digest,
            "warnings": details.warnings,
            "command": command,
        }))
    }

    /// The envelope that a [`link`](super::envelopes::link) names, and the command that shows it.
    fn find(&self, asked: &Asked) -> Result<(Details, String)> {
        let parts = Vec::from_iter(asked.required("open")?.split('_'));
        let [node, position, digest] = parts[..] else { anyhow::bail!("this link is not whole") };
        let owner = Some(node).filter(|node| !node.is_empty()).map(str::parse::<Identity>);
        let owner = owner.transpose().context("this link is not whole")?;
        let position = Position(position.parse().context("this link is not whole")?);
        let (sources, names) = (&self.opened.sources, &self.opened.names);
        let name = owner.map(|owner| names.name(&owner)).unwrap_or_default();
        let mut failure = anyhow::anyhow!("the log of {name} is not among the sources");
        for source in sources.iter().filter(|source| source.owner() == owner) {
            // A grant for one task answers only queries that name it.
            let task = asked.text("task").filter(|_| source.as_local().is_none());
            let task = task.map(sealwire::TaskId::uuid_of);
            let filter = Filter { task, payloads: self.has_payloads, ..Filter::default() };
            failure = match audit::show(source, position, &filter, sources, names) {
                Ok(details) if format!("{:.16}", details.row.digest) == digest => {
                    let mut options = Vec::from_iter(task.map(|task| format!("--task={task}")));
                    options.extend((!self.has_payloads).then(|| "--no-payloads".into()));
                    let place = format!("{node}:{position}");
                    return Ok((details, self.commands.line(&["show", &place], &options)));
                }
                Ok(_) => anyhow::anyhow!("{name} has another envelope at position {position} now"),
                Err(error) => error.into(),
            };
        }
        Err(failure)
    }

    fn grant(&self, link: &GrantLink, failing: Option<&[String]>) -> Value {
        let named =
            |all: &[String]| Vec::from_iter(all.iter().map(|it| self.opened.names.name_in(it)));
        json!({
            "digest": link.digest,
            "issuer": self.party(link.issuer),
            "holder": self.party(link.holder),
            "principal": link.principal,
            "rules": named(&link.rules),
            "validity": link.validity(),
            "failing": failing.map(named),
        })
    }
}
