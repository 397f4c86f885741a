//! A refusal, with what failed and what to do about it.

use std::fmt;

use sealwire_proto::admission::UNLISTED;
use sealwire_proto::envelope::Scope;
use sealwire_proto::grant::{Link, Rule};
use sealwire_proto::payload::PayloadRef;
use sealwire_proto::value::{ValueRef, View};
use sealwire_proto::{Code, Identity, Verdict};

use crate::model::approval::unless_waived;
use crate::model::text::{printable, span};
use crate::{Aliases, ApprovalRequest, Unapproved};

/// A receiver's final "no", or this node's own when its log already has the answer. Nothing ran.
#[derive(Clone, Debug)]
pub struct Refusal {
    verdict: Verdict,
    headline: String,
    reason: String,
    hint: String,
    pub(crate) approval_request: Option<ApprovalRequest>,
    unapproved: Option<Unapproved>,
    /// The call was under a grant that a handler's caller delegated.
    pub(crate) is_delegated: bool,
}

impl Refusal {
    /// Explains `verdict` from the chain that was sent. `sender` made the call.
    pub(crate) fn explain(
        verdict: Verdict,
        sender: Identity,
        receiver: Identity,
        scope: &Scope,
        payload: Option<PayloadRef<'_>>,
        names: &Aliases,
    ) -> Self {
        let code = verdict.refusal().unwrap_or(verdict.code);
        let is_own_chain = !matches!(verdict.field(), Some("grants" | "approvals"));
        let chain =
            scope.chain.as_deref().filter(|_| is_own_chain || code == Code::ApprovalRequired);
        let link = chain.zip(verdict.link()).and_then(|(chain, index)| chain.links().nth(index));
        let words = Words { verdict: &verdict, scope, payload, link, sender, receiver, names };
        let (reason, hint) = words.of(code);
        let headline = format!("{} refused {}: {code}", names.name(&receiver), scope.capability);
        Self {
            verdict,
            headline,
            reason,
            hint,
            approval_request: None,
            unapproved: None,
            is_delegated: false,
        }
    }

    /// For an envelope that was sent twice, the code of its first verdict.
    pub fn code(&self) -> Code {
        self.verdict.refusal().unwrap_or(self.verdict.code)
    }

    /// The code, with the failing link, field or clock difference.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// What failed, in plain words.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What to do about it.
    pub fn hint(&self) -> &str {
        &self.hint
    }

    /// For `approval_required`: what to show the approvers.
    pub fn approval_request(&self) -> Option<&ApprovalRequest> {
        self.approval_request.as_ref()
    }

    /// For `approval_required`, after a wait for approval: why none came.
    pub fn unapproved(&self) -> Option<&Unapproved> {
        self.unapproved.as_ref()
    }

    /// For a refusal of the request for approval, and not of the call.
    pub(crate) fn of_approver(self, name: &str) -> Self {
        Self { reason: format!("its approver {name} cannot be asked: {}", self.reason), ..self }
    }

    /// The same refusal, once approvers have been asked in vain. `reason` is safe to print.
    pub(crate) fn after_asking(self, unapproved: Unapproved, reason: String) -> Self {
        let hint = match unapproved {
            Unapproved::Denied { .. } => "that is final for this call",
            Unapproved::Expired => "repeat the call to ask again",
        };
        Self {
            reason,
            hint: hint.into(),
            approval_request: None,
            unapproved: Some(unapproved),
            ..self
        }
    }
}

/// Explains `verdict` from the chain that was sent. `sender` made the call.
pub fn explain_refusal(
    verdict: Verdict,
    sender: Identity,
    receiver: Identity,
    scope: &Scope,
    names: &Aliases,
) -> Refusal {
    Refusal::explain(verdict, sender, receiver, scope, None, names)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  {}\n  hint: {}", self.headline, self.reason, self.hint)
    }
}

impl std::error::Error for Refusal {}

struct Words<'a> {
    verdict: &'a Verdict,
    scope: &'a Scope,
    payload: Option<PayloadRef<'a>>,
    link: Option<&'a Link>,
    sender: Identity,
    receiver: Identity,
    names: &'a Aliases,
}

impl Words<'_> {
    fn name(&self, identity: &Identity) -> String {
        if *identity == self.sender { "you".into() } else { self.names.name(identity) }
    }

    fn grant(&self) -> String {
        match (self.link, &self.scope.chain, self.verdict.field()) {
            (Some(link), Some(chain), _) => {
                let issuer = self.name(&link.terms().issuer);
                let holder = self.name(&link.terms().holder);
                format!("grant {} of {} ({issuer} → {holder})", link.index() + 1, chain.index() + 1)
            }
            (_, _, Some("grants")) => "a grant delegated with the call".into(),
            (_, _, Some("approvals")) => "an approval".into(),
            _ => "the grant".into(),
        }
    }

    /// How to get another grant in place of the failing one.
    fn ask_for(&self, what: &str) -> String {
        match self.link.map(|link| link.terms().issuer) {
            Some(issuer) if issuer == self.sender => format!("issue {what}"),
            Some(issuer) => format!("ask {} for {what}", self.name(&issuer)),
            None => format!("get {what}"),
        }
    }

    fn count_hint(&self) -> String {
        if self.rule().is_some_and(|rule| rule.count.is_some()) {
            let other = self.ask_for("one with a new key");
            return format!("{other}. Issuing a grant or opening a task again continues its count");
        }
        self.ask_for("a new one")
    }

    fn rule(&self) -> Option<&Rule> {
        Some(self.link?.terms().rule_for(&self.scope.capability)?.1)
    }

    /// The reason and the hint.
    fn of(&self, code: Code) -> (String, String) {
        let grant = self.grant();
        let receiver = self.name(&self.receiver);
        let capability = &self.scope.capability;
        let field = printable(self.verdict.field().unwrap_or_default());
        let gap = span(self.verdict.gap().unwrap_or_default());
        let say = |reason: &str, hint: &str| (reason.to_owned(), hint.to_owned());
        match code {
            Code::UntrustedRoot => {
                let root = self.scope.chain.as_ref().map_or(self.sender, |chain| chain.root());
                let reason = format!(
                    "it does not trust the grant's root ({}) for {capability}",
                    self.name(&root)
                );
                (
                    reason,
                    format!(
                        "on {receiver}, run `sealwire trust add {root} '{capability}'`, or use a grant from a root that it trusts"
                    ),
                )
            }
            Code::BrokenChain if field == "approvers" => (
                format!(
                    "{grant} was issued by one of the chain's approvers, who could approve its own calls"
                ),
                "have it issued by someone who is not an approver".into(),
            ),
            Code::BrokenChain if field == "member" => (
                format!("{grant} is a member grant, which allows serving and no call"),
                "use it with `serve --for`, and call under a grant with `--allow`".into(),
            ),
            Code::BrokenChain => (
                format!("{grant} does not follow from its parent ({field})"),
                self.ask_for("a new one"),
            ),
            Code::WrongHolder if field == "grants" => say(
                "a delegated grant must be issued by the caller to the receiver",
                "delegate a grant made with `task.grant(receiver)`",
            ),
            Code::WrongHolder => (
                format!("{grant} is not held by the sender"),
                "only its holder's key can use a grant; get one of your own".into(),
            ),
            Code::WrongTask => (
                format!("{grant} is not bound to this call's task"),
                "use a grant of this task, or open a task of your own under a standing grant"
                    .into(),
            ),
            Code::Revoked => (
                format!("{grant}, its task or its holder has been revoked"),
                self.ask_for("a new grant, in a new task if the task was revoked"),
            ),
            Code::Expired if field == "deadline" => (
                format!("its deadline had passed by {gap} on the receiver's clock"),
                "allow a longer time-out, and check both machines' clocks".into(),
            ),
            Code::Expired => (
                format!("{grant} had expired {gap} before, on the receiver's clock"),
                self.ask_for("a new one, or check both machines' clocks"),
            ),
            Code::NotYetValid => {
                let what = if field == "time" { "the envelope" } else { &grant };
                (
                    format!("{what} starts {gap} ahead of the receiver's clock"),
                    "wait, or check both machines' clocks".into(),
                )
            }
            Code::DeadlineTooFar => {
                (format!("its deadline is {gap} away"), "use one within 30 days".into())
            }
            Code::NotGranted => {
                let rules = self.link.map(|link| &link.terms().rules[..]).unwrap_or_default();
                let allowed: Vec<_> = rules.iter().map(|rule| rule.pattern.as_str()).collect();
                let reason = match &self.scope.chain {
                    Some(_) => format!("{grant} allows only {}", allowed.join(", ")),
                    None => {
                        "the caller delegated no grant, and a handler has no other authority".into()
                    }
                };
                (reason, self.ask_for(&format!("a grant that covers {capability}")))
            }
            Code::WrongAudience => {
                let audience =
                    self.rule().and_then(|rule| rule.audience).map(|audience| self.name(&audience));
                let reason = format!(
                    "{grant} holds only at {}",
                    audience.unwrap_or("another receiver".into())
                );
                (reason, self.ask_for(&format!("a grant for {receiver}")))
            }
            Code::ConstraintFailed => (
                self.constraint(&grant, &field),
                self.ask_for("a grant that covers these arguments, or change them"),
            ),
            Code::ApprovalRequired => {
                let approvers = self.rule().and_then(|rule| rule.approvers.as_ref());
                let among: Vec<_> =
                    approvers.iter().flat_map(|all| &all.among).map(|one| self.name(one)).collect();
                let reason = format!(
                    "{grant} needs this very call approved by {} of: {}{}{}",
                    approvers.map_or(1, |all| all.needed),
                    among.join(", "),
                    printable(&self.rule().map(unless_waived).unwrap_or_default()),
                    printable(&self.unmeasured().unwrap_or_default()),
                );
                (reason, "call with `wait_for_approval` to ask them, or have them sign the approval request (`sealwire approve`) and call again with their approvals".into())
            }
            Code::Exhausted => self.exhausted(&grant, &field),
            Code::LogReset if field == "restored" => (
                format!("its log was restored, so it cannot know whether {grant} was revoked"),
                format!(
                    "{}, or have its operator run `sealwire log recover --keep-grants`",
                    self.ask_for("a new one")
                ),
            ),
            Code::LogReset => (
                format!(
                    "its log was begun anew or recovered, so it cannot know what is left of {grant}"
                ),
                self.ask_for("a new one, at least 30 seconds after that recovery"),
            ),
            Code::NoHandler => (
                format!("nothing there handles {capability}"),
                "check the spelling, or list what it offers with `sealwire discover`".into(),
            ),
            Code::Conflict if field == "key" => say(
                "this idempotency key was used in the task for another capability, payload, principal or kind of call",
                "give each step of a task its own key",
            ),
            Code::Erased => say(
                "this idempotency key belongs to a call whose payloads were erased",
                "that call never runs again; use a new key for new work",
            ),
            Code::UnknownRequest => say(
                "it has no such request from this sender",
                "its log may have been replaced; make a new call",
            ),
            Code::TooLarge => say("the payload is over 64 MiB", "send it in parts"),
            Code::UnsupportedVersion => (
                format!("it does not know all that the call or {grant} asks of it"),
                format!("upgrade Sealwire on {receiver}"),
            ),
            Code::BadSignature => say(
                "a seal is not its signer's, or a payload was changed after it was sealed",
                "sign with the sender's own key, and get the grant again from its issuer",
            ),
            Code::WrongReceiver => {
                say("it is addressed to another identity", "check the peer's identity and address")
            }
            Code::Replay => say(
                "it was brought by someone other than its signer",
                "only a sender can deliver its envelopes; the receiver's log names the carrier",
            ),
            Code::Conflict => say(
                "its number in its lane was taken by another envelope",
                "make sure that only one node runs with this key",
            ),
            _ => say(
                "the envelope was not well formed",
                "see the verdicts in docs/protocol.md; `sealwire log verify` checks this node's log",
            ),
        }
    }

    fn exhausted(&self, grant: &str, field: &str) -> (String, String) {
        let left = self.verdict.left();
        let rule = self.rule();
        let pattern = rule.map_or(self.scope.capability.as_str(), |rule| rule.pattern.as_str());
        // A budget's field may have either of these names too.
        if left.is_none() && field == "approvals" {
            let hint = "one request allows one call, however many approve it; make a new request";
            return ("an approval has been used already".into(), hint.into());
        }
        if left.is_none() && field == "uses" {
            let limit = rule.and_then(|rule| rule.uses).map(|uses| format!(" of its {uses}"));
            let reason =
                format!("{grant} has no uses left{} for {pattern}", limit.unwrap_or_default());
            return (reason, self.count_hint());
        }
        let budget = rule.and_then(|rule| rule.budget.as_ref());
        let arguments = self.payload.and_then(|payload| payload.as_value());
        let asked = budget.zip(arguments).and_then(|(budget, all)| budget.field.amount(all));
        let reason = format!(
            "{grant} has {} left of its budget{} for `{field}` in {pattern}{}",
            left.map_or("too little".into(), |left| left.to_string()),
            budget.map(|budget| format!(" of {}", budget.limit)).unwrap_or_default(),
            asked.map(|asked| format!(", and the call asks for {asked}")).unwrap_or_default(),
        );
        match left {
            Some(0) => (reason, self.count_hint()),
            _ => (reason, format!("spend less, or {}", self.count_hint())),
        }
    }

    /// Why an amount that looks small enough needs approval.
    fn unmeasured(&self) -> Option<String> {
        let arguments = self.payload?.as_value()?;
        self.rule()?.waiver.as_ref()?.conditions.iter().find_map(|condition| {
            let problem = match condition.field.get(arguments).and_then(ValueRef::view) {
                None => "this call has no such argument",
                Some(View::Number(_)) => return None,
                Some(View::Text(_)) => "it was sent as text, as a Decimal is",
                Some(_) => "it is something else",
            };
            Some(format!("; `{}` must be a number, and {problem}", condition.field))
        })
    }

    fn constraint(&self, grant: &str, field: &str) -> String {
        let Some(rule) = self.rule() else { return format!("`{field}` is outside {grant}") };
        let conditions = rule.arguments.iter().flat_map(|arguments| &arguments.conditions);
        let conditions = conditions.filter(|condition| condition.field.to_string() == field);
        let conditions: Vec<_> =
            conditions.map(|condition| printable(&condition.to_string())).collect();
        if field == "payload" && rule.payload.is_some() {
            format!("{grant} allows one exact payload, and this is another")
        } else if !conditions.is_empty() {
            format!("{grant} allows only `{}`", conditions.join("` and `"))
        } else if rule.budget_field().is_some_and(|budget| budget.to_string() == field) {
            format!("{grant} has a budget for `{field}`, which must be a whole number, 0 or more")
        } else if field == UNLISTED {
            format!("the call has an argument that {grant} does not list")
        } else if field == "(payload)" {
            format!("{grant} has constraints, so the payload must be a JSON object")
        } else if rule.arguments.as_ref().is_none_or(|arguments| arguments.open) {
            format!("{grant} limits an argument that `{field}` could be taken for")
        } else {
            format!("{grant} does not list the argument `{field}`")
        }
    }
}
