//! From the model's plain data to signed bytes.

use std::collections::HashMap;

use sealwire_proto::constraint::Arguments;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::{Grant, Rule};
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::revocation::{Notice, Target};
use sealwire_proto::{Payload, TaskId};

use super::naive::{self, Args, Body, Envelope, Link};
use crate::forge::*;

/// Each grant by its nonce, so that it is signed once.
#[derive(Default)]
pub struct Signer(HashMap<u64, Grant>);

fn task_id((originator, number): naive::Task) -> TaskId {
    TaskId::named(originator.id(), &number.to_string())
}

fn payload(args: Args) -> Payload {
    let point = if args.is_float { ".0" } else { "" };
    let amount = args.amount.map(|amount| format!(r#""amount":{amount}{point}"#));
    let other = args.other.map(|name| format!(r#""{name}":0"#));
    json(&format!("{{{}}}", Vec::from_iter(amount.into_iter().chain(other)).join(",")))
}

fn real_rule(plain: &naive::Rule) -> Rule {
    let arguments =
        |(most, open)| Some(Arguments { open, ..conditions(&[&format!("amount <= {most}")])? });
    Rule {
        audience: plain.audience.map(|who| who.id()),
        uses: plain.uses,
        budget: plain.budget.and_then(|limit| budget("amount", limit)),
        arguments: plain.at_most.and_then(arguments),
        payload: plain.exact.map(|args| payload(args).view().commitment(&SALT)),
        approvers: plain.approvers.as_ref().and_then(|(needed, among)| approvers(*needed, among)),
        count: plain.count.map(|name| [name; 16]),
        ..rule(plain.pattern)
    }
}

impl Signer {
    pub fn grant(&mut self, chain: &[Link]) -> Option<Grant> {
        let (last, above) = chain.split_last()?;
        let parent = self.grant(above);
        let forge = || {
            link(last.issuer, last.holder, parent.as_ref(), |terms| {
                terms.nonce = u128::from(last.nonce).to_be_bytes();
                [terms.issued, terms.not_before, terms.expires] =
                    [last.issued, last.starts, last.ends].map(at);
                terms.depth = last.depth;
                terms.is_approval = last.is_approval;
                terms.task = last.task.map(task_id);
                terms.principal = last.principal.map(String::from);
                terms.unknown = extensions(last.extension);
                terms.rules = last.rules.iter().map(real_rule).collect();
            })
        };
        Some(self.0.entry(last.nonce).or_insert_with(forge).clone())
    }

    pub fn target(&self, target: naive::Target) -> Target {
        match target {
            naive::Target::Grant(nonce) => Target::Grant(self.0[&nonce].digest()),
            naive::Target::Task(task) => Target::Task(task_id(task)),
            naive::Target::Identity(who) => Target::Identity(who.id()),
        }
    }

    pub fn letter(&mut self, envelope: &Envelope) -> Letter {
        static PLAIN: std::sync::LazyLock<Letter> = std::sync::LazyLock::new(Letter::plain);
        let letter = match &envelope.body {
            Body::Request(request) => Letter {
                kind: Kind::Request { wants_reply: request.wants_reply },
                task: task_id(request.task),
                capability: request.capability,
                deadline: at(request.deadline),
                payload: payload(request.args),
                key: request.key,
                grant: self.grant(&request.chain),
                delegated: Vec::from_iter(request.delegated.as_ref().and_then(|it| self.grant(it))),
                approvals: request.approvals.chunks(1).filter_map(|it| self.grant(it)).collect(),
                ..PLAIN.clone()
            },
            Body::Cancel(request) => self.letter(request).cancel(),
            Body::Revoke { target, standing, notice } => {
                let standing = self.grant(standing);
                let target = self.target(*target);
                Letter {
                    notice: notice.map(|signer| Notice::sign(signer.key(), &target, false)),
                    ..Letter::revocation(envelope.sender, target, standing.as_ref())
                }
            }
        };
        let &Envelope { sender, receiver, sequence, time, .. } = envelope;
        Letter {
            sender,
            receiver,
            sequence,
            time: at(time),
            unknown: extensions(envelope.extension),
            ..letter
        }
    }
}
