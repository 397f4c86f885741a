//! Grants and approval requests in plain words, and what a receiver would say to a call. All text is
//! safe to print on a terminal, and nothing is cut short.

use sealwire_proto::admission::Policy;
use sealwire_proto::envelope::Scope;
use sealwire_proto::grant::{Link, Rule};
use sealwire_proto::internal::{GrantExt, PayloadExt, VerdictExt};
use serde_json::{Value, json};

use crate::model::approval::unless_waived;
use crate::model::text::{printable, span};
use crate::{
    Aliases, ApprovalRequest, Capability, Code, Grant, Identity, Payload, Refusal, TaskId, Time,
    Verdict,
};

const ARGUMENTS: &str = "Its arguments:";

/// Explains things with one party's names for its peers, at one moment.
pub struct Explainer {
    pub names: Aliases,
    pub now: Time,
}

impl Explainer {
    /// The whole identity, after its alias if it has one: a shortened one could be imitated.
    pub fn name(&self, identity: &Identity) -> String {
        match self.names.iter().find(|(_, peer)| peer.identity() == *identity) {
            Some((alias, _)) => format!("{alias} ({identity})"),
            None => identity.to_string(),
        }
    }

    /// Who may do what, where, until when and in whose name, link by link.
    pub fn grant(&self, grant: &Grant) -> String {
        let chain = grant.chain();
        let terms = grant.terms();
        let what = match terms.member {
            Some(_) => "A member grant",
            None if terms.is_approval => "An approval",
            None => "A grant",
        };
        let mut lines = vec![format!("{what} for {}", self.name(&terms.holder))];
        lines.extend(self.task(chain));
        if !terms.is_approval {
            lines.push(field("root", self.name(&chain.root())));
        }
        lines.push(field("until", self.moment(chain.expires())));
        lines.push(field("status", self.fault(grant).unwrap_or("its seals and links hold".into())));
        for link in chain.links() {
            let terms = link.terms();
            let count = chain.index() + 1;
            lines.push(format!("\nLink {} of {count}: {}", link.index() + 1, link.digest()));
            lines.push(field("issuer", self.name(&terms.issuer)));
            lines.push(field("holder", self.name(&terms.holder)));
            if terms.not_before > terms.issued {
                lines.push(field("from", self.moment(terms.not_before)));
            }
            lines.push(field("until", self.moment(terms.expires)));
            lines.push(field(
                "delegation",
                match terms.depth {
                    0 => "none".into(),
                    depth => format!("to a depth of {depth}"),
                },
            ));
            for rule in &terms.rules {
                lines.push(field(
                    if terms.member.is_some() { "serves" } else { "allows" },
                    &rule.pattern,
                ));
                let limits = self.limits(rule).into_iter().chain(shared_count(rule, &terms.rules));
                lines.extend(limits.map(|limit| field("", format!("  {limit}"))));
            }
        }
        if chain.index() > 0 {
            lines.push("\nA call must pass every link.".into());
        }
        lines.join("\n")
    }

    /// The same facts as [`grant`](Self::grant), for a program.
    pub fn grant_json(&self, grant: &Grant) -> Value {
        let rule = |rule: &Rule| {
            let arguments = rule.arguments.as_ref();
            let conditions = arguments.iter().flat_map(|arguments| &arguments.conditions);
            json!({
                "allow": rule.pattern,
                "at": rule.audience,
                "uses": rule.uses,
                "count": rule.count.map(|name| format!("{:032x}", u128::from_be_bytes(name))),
                "budget": rule.budget.as_ref().map(|all| json!({ all.field.to_string(): all.limit })),
                "where": conditions.map(ToString::to_string).collect::<Vec<_>>(),
                "other_arguments": arguments.is_none_or(|arguments| arguments.open),
                "payload_commitment": rule.payload,
                "approvers": rule.approvers.as_ref().map(|approvers| &approvers.among),
                "approvals": rule.approvers.as_ref().map(|approvers| approvers.needed),
                "approve_unless": rule.waiver.as_ref().map(|waiver| {
                    Vec::from_iter(waiver.conditions.iter().map(ToString::to_string))
                }),
            })
        };
        let link = |link: &Link| {
            let terms = link.terms();
            json!({
                "digest": link.digest(),
                "issuer": terms.issuer,
                "holder": terms.holder,
                "not_before": terms.not_before,
                "expires": terms.expires,
                "depth": terms.depth,
                "rules": terms.rules.iter().map(rule).collect::<Vec<_>>(),
            })
        };
        let chain = grant.chain();
        let terms = grant.terms();
        json!({
            "kind": if terms.is_approval { "approval" } else { "grant" },
            "digest": grant.digest(),
            "root": chain.root(),
            "holder": terms.holder,
            "originator": terms.task.map(|task| task.originator),
            "task": terms.task.map(|task| task.uuid),
            "principal": chain.principal(),
            "member": terms.member.map(|member| json!({ "begin_tasks": member.begins_tasks })),
            "expires": chain.expires(),
            "fault": self.fault(grant),
            "links": chain.links().map(link).collect::<Vec<_>>(),
        })
    }

    /// Why no receiver would honour the grant now, if that can be told from the grant alone.
    pub fn fault(&self, grant: &Grant) -> Option<String> {
        let chain = grant.chain();
        let terms = grant.terms();
        let stands_alone = terms.is_approval || (terms.member.is_some() && chain.index() == 0);
        let linked = if stands_alone { Ok(()) } else { chain.check_links() };
        let valid = linked.and_then(|()| Policy::new(chain.root()).check_validity(chain, self.now));
        valid.err().map(|verdict| {
            format!("{} at link {}", verdict.code, verdict.link().unwrap_or_default() + 1)
        })
    }

    /// All that an approver would be agreeing to.
    pub fn approval_request(&self, request: &ApprovalRequest) -> String {
        let chain = request.grant().chain();
        let mut lines = vec![format!("A request to approve one call of {}", request.capability())];
        lines.push(field("sender", self.name(&request.sender())));
        lines.push(field("receiver", self.name(&request.receiver())));
        lines.extend(self.task(chain));
        lines.push(field("root", self.name(&chain.root())));
        lines.push(field("until", self.moment(chain.expires())));
        for approvers in request.approvers() {
            lines.push(field("needs", self.approvers(approvers)));
        }
        lines.push(arguments(request.payload()));
        lines.join("\n")
    }

    /// The same facts as [`approval_request`](Self::approval_request), for a page or a program.
    pub fn approval_request_json(&self, request: &ApprovalRequest) -> Value {
        let chain = request.grant().chain();
        let needs = request.approvers().into_iter().map(|approvers| self.approvers(approvers));
        let arguments = arguments(request.payload());
        json!({
            "capability": request.capability(),
            "sender": self.name(&request.sender()),
            "receiver": self.name(&request.receiver()),
            "originator": request.task().map(|task| self.name(&task.originator)),
            "task": request.task().map(|task| task.uuid),
            "principal": chain.principal(),
            "root": self.name(&chain.root()),
            "needs": Vec::from_iter(needs),
            "arguments": Vec::from_iter(arguments.lines().filter(|line| *line != ARGUMENTS).map(str::trim_start)),
        })
    }

    /// Judges a call by the grant's holder with the receiver's own functions. What only a receiver
    /// knows is assumed to be in order: trust, revocations, counts so far and handlers. With no
    /// `receiver`, it is the one that the grant names.
    pub fn check_call(
        &self,
        grant: &Grant,
        receiver: Option<Identity>,
        capability: &Capability,
        payload: &Payload,
    ) -> Result<(), Box<Refusal>> {
        let chain = grant.chain();
        let sender = grant.terms().holder;
        let payload = payload.view();
        let rules =
            || chain.links().filter_map(|at| Some((at, at.terms().rule_for(capability)?.1)));
        let audience = rules().find_map(|(_, rule)| rule.audience);
        let receiver = &receiver.or(audience).unwrap_or(chain.root());

        let stop = |code, link: &Link| Verdict::from(code).at_link(link.index());
        let judge = || {
            chain.check_links()?;
            Policy::new(*receiver).check_validity(chain, self.now)?;
            grant.check_rules(receiver, capability, payload)?;
            // No approval helps a call that is over a whole budget, so that is said first.
            for (link, budget) in rules().filter_map(|(at, rule)| Some((at, rule.budget.as_ref()?)))
            {
                if payload.as_value().and_then(|args| budget.field.amount(args))
                    > Some(budget.limit)
                {
                    return Err(stop(Code::Exhausted, link).in_field(&budget.field.to_string()));
                }
            }
            let unapproved = rules().find(|(_, rule)| rule.approvers_for(payload).is_some());
            unapproved.map_or(Ok(()), |(link, _)| Err(stop(Code::ApprovalRequired, link)))
        };
        judge().map_err(|verdict| {
            let task = grant.terms().task.unwrap_or(TaskId::named(sender, ""));
            let scope = Scope { task, capability: capability.clone(), chain: Some(chain.clone()) };
            // The reader need not be the sender, so nobody is called "you".
            Refusal::explain(
                verdict,
                Identity([0; 32]),
                *receiver,
                &scope,
                Some(payload),
                &self.names,
            )
            .into()
        })
    }

    fn task(&self, chain: &Link) -> Vec<String> {
        let Some(task) = chain.terms().task else {
            let words = match chain.terms().member.map(|member| member.begins_tasks) {
                None => "none: standing authority, for tasks in the holder's own name",
                Some(false) => "only those of the requests that its holder serves for the root",
                Some(true) => "any: its holder may begin tasks in the root's name",
            };
            return vec![field("task", words)];
        };
        let mut lines =
            vec![field("task", task.uuid), field("originator", self.name(&task.originator))];
        lines.extend(chain.principal().map(|principal| field("principal", printable(principal))));
        lines
    }

    fn limits(&self, rule: &Rule) -> Vec<String> {
        let audience = rule.audience.map(|audience| format!("only at {}", self.name(&audience)));
        let mut limits = vec![audience.unwrap_or("at any receiver that trusts the root".into())];
        limits.extend(rule.uses.map(|uses| match uses {
            1 => "once".into(),
            uses => format!("{uses} times in all"),
        }));
        let budget = rule.budget.as_ref();
        limits.extend(budget.map(|all| format!("with a total {} of {}", all.field, all.limit)));
        limits.extend(rule.payload.map(|_| "with one exact payload".into()));
        if let Some(arguments) = &rule.arguments {
            limits
                .extend(arguments.conditions.iter().map(|condition| format!("where {condition}")));
            let others = if arguments.open { "any" } else { "no" };
            limits.push(format!("with {others} other arguments"));
        }
        let approvers = rule.approvers.as_ref();
        let unless = unless_waived(rule);
        limits.extend(
            approvers.map(|all| format!("each call approved by {}{unless}", self.approvers(all))),
        );
        limits.iter().map(|limit| printable(limit)).collect()
    }

    fn approvers(&self, approvers: &sealwire_proto::grant::Approvers) -> String {
        let among: Vec<_> = approvers.among.iter().map(|approver| self.name(approver)).collect();
        format!("{} of {}", approvers.needed, among.join(", "))
    }

    fn moment(&self, time: Time) -> String {
        match time > self.now {
            true => format!("{time:.0} (in {})", span(time.since(self.now))),
            false => format!("{time:.0} ({} ago)", span(self.now.since(time))),
        }
    }
}

fn shared_count(rule: &Rule, all: &[Rule]) -> Option<String> {
    let shares = |other: &&Rule| other.pattern != rule.pattern && other.count == rule.count;
    let others: Vec<_> = all.iter().filter(shares).map(|other| other.pattern.as_str()).collect();
    (rule.count.is_some() && !others.is_empty())
        .then(|| format!("counted together with {}", others.join(", ")))
}

fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!("  {name:<11} {value}")
}

/// One argument to a line, each as JSON, so that no text can pass for another argument.
fn arguments(payload: &Payload) -> String {
    let Some(value) = payload.view().as_value() else {
        let bytes = payload.data();
        return format!("Its payload is {} opaque bytes:\n  {}", bytes.len(), bytes.escape_ascii());
    };
    let line = |(key, value)| format!("\n  {}: {value}", printable(&Value::from(key).to_string()));
    match value.entries().map(|entries| entries.map(line).collect::<String>()) {
        Some(lines) if !lines.is_empty() => format!("{ARGUMENTS}{lines}"),
        _ => format!("Its payload:\n  {value}"),
    }
}
