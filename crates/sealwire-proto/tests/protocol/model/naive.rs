//! Admission as `docs/protocol.md` words it, over plain data and one envelope at a time. It shares no
//! code with the ledger, and keeps no totals: it goes through all that it has admitted.

use sealwire_proto::Code::{self, *};

use crate::node::Who::{self, Alice, Tools};

pub type Task = (Who, u8);
/// A code, and the link that it names.
pub type Ruling = (Code, Option<usize>);

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub nonce: u64,
    pub issuer: Who,
    pub holder: Who,
    /// In seconds, like all times here.
    pub issued: u64,
    pub starts: u64,
    pub ends: u64,
    pub depth: u8,
    pub task: Option<Task>,
    pub principal: Option<&'static str>,
    pub is_approval: bool,
    /// The number of an extension that no reader knows.
    pub extension: Option<u64>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub pattern: &'static str,
    pub audience: Option<Who>,
    pub uses: Option<u64>,
    /// On `amount`.
    pub budget: Option<u64>,
    /// The constraint `amount <= N`, and whether the rule is open.
    pub at_most: Option<(i64, bool)>,
    pub exact: Option<Args>,
    pub approvers: Option<(u8, Vec<Who>)>,
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Args {
    pub amount: Option<i64>,
    /// Whether the amount is written as a float.
    pub is_float: bool,
    /// The name of a second argument.
    pub other: Option<&'static str>,
}

/// Whose uses or budget a rule draws on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Count {
    Own { nonce: u64, pattern: &'static str },
    Named { is_approval: bool, owner: Who, name: u8, task: Option<Task> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub task: Task,
    pub capability: &'static str,
    pub deadline: u64,
    pub wants_reply: bool,
    pub args: Args,
    pub key: Option<&'static str>,
    pub chain: Vec<Link>,
    pub delegated: Option<Vec<Link>>,
    pub approvals: Vec<Link>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Grant(u64),
    Task(Task),
    Identity(Who),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Request(Request),
    Cancel(Box<Envelope>),
    Revoke { target: Target, standing: Vec<Link>, notice: Option<Who> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub sender: Who,
    pub receiver: Who,
    pub sequence: u64,
    pub time: u64,
    pub extension: Option<u64>,
    pub body: Body,
}

impl Envelope {
    pub fn request(&self) -> Option<&Request> {
        if let Body::Request(request) = &self.body { Some(request) } else { None }
    }
}

#[derive(Default)]
pub struct Model {
    pub now: u64,
    pub has_version_2: bool,
    pub recovered_at: Option<u64>,
    /// When the log was last restored, unless that kept its grants.
    /// Each restore's time, or `None` where grants were kept.
    pub restores: Vec<Option<u64>>,
    pub revocations: Vec<(Who, Target)>,
    /// All that moved a lane.
    pub seen: Vec<Seen>,
}

pub struct Seen {
    pub envelope: Envelope,
    pub code: Code,
    pub is_erased: bool,
    is_amount_refunded: bool,
    frees_key: bool,
    burst: u64,
    is_open: bool,
    is_refunded: bool,
    spent_approvals: Vec<Count>,
}

fn require(holds: bool, code: Code, link: impl Into<Option<usize>>) -> Result<(), Ruling> {
    if holds { Ok(()) } else { Err((code, link.into())) }
}

fn matches(pattern: &str, capability: &str) -> bool {
    let (wanted, given): (Vec<_>, Vec<_>) =
        (pattern.split('.').collect(), capability.split('.').collect());
    match wanted.split_last() {
        Some((&"*", [])) => given[0] != "sealwire",
        Some((&"*", start)) => given.len() > start.len() && given.starts_with(start),
        _ => wanted == given,
    }
}

fn rule_of<'a>(link: &'a Link, capability: &str) -> Option<&'a Rule> {
    let matching = link.rules.iter().filter(|rule| matches(rule.pattern, capability));
    matching.max_by_key(|rule| rule.pattern.split('.').filter(|segment| *segment != "*").count())
}

fn count_of(link: &Link, rule: &Rule) -> Count {
    let Link { nonce, is_approval, task, .. } = *link;
    let owner = if is_approval { link.holder } else { link.issuer };
    match rule.count {
        Some(name) => Count::Named { is_approval, owner, name, task },
        None => Count::Own { nonce, pattern: rule.pattern },
    }
}

fn is_critical(extension: Option<u64>) -> bool {
    extension.is_some_and(|number| number % 2 == 1)
}

impl Args {
    fn normal(self) -> Self {
        Self { is_float: false, ..self }
    }
}

impl Request {
    fn needs_rule(&self, has_version_2: bool) -> bool {
        self.capability != "sealwire.discover" || (has_version_2 && self.key.is_some())
    }

    /// No rule covers discovery, so a request that needs one does not get as far as its counts.
    fn rules(&self) -> impl Iterator<Item = (&Link, &Rule)> {
        let links = self.chain.iter().filter(|_| self.capability != "sealwire.discover");
        links.filter_map(|link| Some((link, rule_of(link, self.capability)?)))
    }

    fn brings(&self, count: Count) -> bool {
        let mut approvals = self.approvals.iter().filter(|link| link.is_approval);
        approvals.any(|it| rule_of(it, self.capability).is_some_and(|r| count_of(it, r) == count))
    }

    fn principal(&self) -> Option<&str> {
        self.chain.iter().find_map(|link| link.principal)
    }
}

fn is_trusted(root: Who, capability: Option<&str>) -> bool {
    let is_alices = |name| matches("notes.*", name) || matches("work.*", name);
    root == Tools || (root == Alice && capability.is_none_or(is_alices))
}

fn first_naming_task(chain: &[Link]) -> Option<usize> {
    chain.iter().position(|link| link.task.is_some())
}

fn check_links(chain: &[Link]) -> Result<(), Ruling> {
    for (at, link) in chain.iter().enumerate() {
        let binds = first_naming_task(chain) == Some(at);
        require(!is_critical(link.extension), UnsupportedVersion, at)?;
        require(!link.is_approval, BrokenChain, at)?;
        if let Some(parent) = chain[..at].last() {
            let cost = if binds && link.issuer == link.holder { 0 } else { 1 };
            require(
                link.issuer == parent.holder && link.depth + cost <= parent.depth,
                BrokenChain,
                at,
            )?;
            require(parent.task.is_none() || parent.task == link.task, WrongTask, at)?;
        }
        require(!binds || link.task.unwrap().0 == link.issuer, WrongTask, at)?;
        require(binds || link.principal.is_none(), BrokenChain, at)?;
    }
    Ok(())
}

fn check_end(chain: &[Link], holder: Who, task: Task) -> Result<(), Ruling> {
    check_links(chain)?;
    let last = chain.len() - 1;
    require(chain[last].holder == holder, WrongHolder, last)?;
    require(chain[last].task == Some(task), WrongTask, last)
}

impl Model {
    pub fn receive(&mut self, carrier: Who, burst: u64, envelope: &Envelope) -> Ruling {
        let is_request = envelope.request().is_some();
        let lane = self.seen.iter().map(|seen| &seen.envelope);
        let mut lane =
            lane.filter(|it| it.sender == envelope.sender && it.request().is_some() == is_request);
        if envelope.receiver != Tools {
            return (WrongReceiver, None);
        } else if carrier != envelope.sender {
            return (Replay, None);
        } else if self.seen.iter().any(|seen| seen.envelope == *envelope) {
            return (Retry, None);
        } else if lane.any(|earlier| earlier.sequence >= envelope.sequence) {
            return (Conflict, None);
        }
        let mut spent_approvals = Vec::new();
        let judged = match &envelope.body {
            _ if is_critical(envelope.extension) => Err((UnsupportedVersion, None)),
            Body::Request(request) => self.request(envelope, request, &mut spent_approvals),
            Body::Cancel(request) => {
                let is_it =
                    |it: &Seen| it.envelope == **request && matches!(it.code, Admitted | Retry);
                require(
                    request.sender == envelope.sender && self.seen.iter().any(is_it),
                    UnknownRequest,
                    None,
                )
            }
            Body::Revoke { target, standing, notice } => {
                let signer = notice.unwrap_or(envelope.sender);
                self.standing(signer, standing).map(|()| self.revocations.push((signer, *target)))
            }
        };
        let (code, link) = judged.err().unwrap_or((Admitted, None));
        let envelope = envelope.clone();
        self.seen.push(Seen {
            envelope,
            code,
            is_erased: false,
            is_amount_refunded: false,
            frees_key: false,
            burst,
            is_open: true,
            is_refunded: false,
            spent_approvals,
        });
        (code, link)
    }

    pub fn recover(&mut self) {
        self.recovered_at = Some(self.now);
        self.seen.iter_mut().for_each(|seen| seen.is_open = false);
    }

    /// The request at this place in `seen` ends safe to retry.
    pub fn fail_safely(&mut self, place: usize) {
        let seen = &self.seen[place];
        let is_refunded = self.has_version_2 && seen.is_open;
        let mut kept = seen.spent_approvals.clone();
        let is_neighbour = |other: &Seen| other.burst == seen.burst && !std::ptr::eq(other, seen);
        kept.retain(|&count| {
            !is_refunded
                || self.admitted().any(|(other, it)| is_neighbour(other) && it.brings(count))
        });
        let seen = &mut self.seen[place];
        seen.is_refunded |= is_refunded;
        seen.is_amount_refunded |= is_refunded && !seen.is_erased;
        seen.spent_approvals = kept;
        seen.frees_key = true;
        seen.is_open = false;
    }

    fn standing(&self, signer: Who, chain: &[Link]) -> Result<(), Ruling> {
        require(!self.revocations.contains(&(Tools, Target::Identity(signer))), Revoked, None)?;
        let is_held_below = self.has_version_2
            && chain.last().is_some_and(|link| link.holder == Tools)
            && chain.iter().any(|link| link.issuer == signer)
            && check_links(chain).is_ok();
        if is_trusted(signer, None) || is_held_below {
            return Ok(());
        }
        require(!chain.is_empty(), UntrustedRoot, None)?;
        require(is_trusted(chain[0].issuer, None), UntrustedRoot, 0)?;
        check_links(chain)?;
        let held =
            chain.iter().position(|link| link.holder == signer).ok_or((WrongHolder, None))?;
        self.check_revocations(&chain[..=held])
    }

    /// Whether the node, or an issuer in `above`, has revoked `link`.
    fn is_revoked(&self, link: &Link, binds_task: bool, above: &[Link]) -> bool {
        self.revocations.iter().any(|&(signer, target)| {
            let names_it = match target {
                Target::Grant(nonce) => nonce == link.nonce,
                Target::Task(task) => binds_task && link.task == Some(task),
                Target::Identity(who) => who == link.holder || who == link.issuer,
            };
            names_it && (signer == Tools || above.iter().any(|link| link.issuer == signer))
        })
    }

    fn check_revocations(&self, chain: &[Link]) -> Result<(), Ruling> {
        chain.iter().enumerate().try_for_each(|(at, link)| {
            require(
                !self.is_revoked(link, first_naming_task(chain) == Some(at), &chain[..=at]),
                Revoked,
                at,
            )
        })
    }

    fn check_validity(&self, link: &Link, at: usize) -> Result<(), Ruling> {
        require(self.now < link.ends, Expired, at)?;
        require(link.starts <= self.now + 30, NotYetValid, at)?;
        let is_kept = |index: usize| self.restores.get(index + 1) == Some(&None);
        let mut refusing = self.restores.iter().enumerate().filter(|(index, _)| !is_kept(*index));
        require(refusing.all(|(_, time)| time.is_none_or(|it| link.issued >= it)), LogReset, at)
    }

    fn check_age(&self, link: &Link, at: usize) -> Result<(), Ruling> {
        require(self.recovered_at.is_none_or(|birth| link.issued >= birth + 30), LogReset, at)
    }

    fn admitted(&self) -> impl Iterator<Item = (&Seen, &Request)> {
        let admitted = self.seen.iter().filter(|seen| seen.code == Admitted);
        admitted.filter_map(|seen| Some((seen, seen.envelope.request()?)))
    }

    fn request(
        &self,
        envelope: &Envelope,
        request: &Request,
        spent: &mut Vec<Count>,
    ) -> Result<(), Ruling> {
        let Request { chain, capability, args, .. } = request;
        let is_discovery = *capability == "sealwire.discover";
        require(!chain.is_empty(), UntrustedRoot, None)?;
        require(
            is_trusted(chain[0].issuer, (!is_discovery).then_some(capability)),
            UntrustedRoot,
            0,
        )?;
        check_end(chain, envelope.sender, request.task)?;
        self.check_revocations(chain)?;
        if let Some(delegated) = &request.delegated {
            check_end(delegated, Tools, request.task)?;
            require(delegated.last().unwrap().issuer == envelope.sender, WrongHolder, None)?;
            self.check_revocations(delegated)?;
        }

        chain.iter().enumerate().try_for_each(|(at, link)| self.check_validity(link, at))?;
        require(self.now < request.deadline, Expired, None)?;
        require(envelope.time <= self.now + 30, NotYetValid, None)?;
        require(request.deadline <= self.now + 30 * 86_400, DeadlineTooFar, None)?;

        let ruling = chain.iter().enumerate().filter(|_| request.needs_rule(self.has_version_2));
        for (at, link) in ruling {
            let rule = rule_of(link, capability).ok_or((NotGranted, Some(at)))?;
            require(rule.audience.is_none_or(|audience| audience == Tools), WrongAudience, at)?;
            require(self.allows(rule, *args), ConstraintFailed, at)?;
            if let Some((_, among)) = rule.approvers.as_ref().filter(|_| self.has_version_2) {
                for (below, later) in chain.iter().enumerate().skip(at + 1) {
                    let hands_on = later.issuer != later.holder && later.issuer != link.issuer;
                    require(!(hands_on && among.contains(&later.issuer)), BrokenChain, below)?;
                }
            }
        }
        self.check_key(envelope.sender, request)?;

        let approvals = self.check_approvals(envelope.sender, request, spent);
        let counts = self.check_counts(request);
        let is_served = is_discovery || matches("notes.*", capability) || *capability == "pay.send";
        let handler = require(is_served, NoHandler, None);
        if self.has_version_2 {
            counts.and(handler).and(approvals)
        } else {
            approvals.and(counts).and(handler)
        }
    }

    fn is_exactly(&self, exact: Args, args: Args) -> bool {
        exact == args || (self.has_version_2 && exact == args.normal())
    }

    fn allows(&self, rule: &Rule, args: Args) -> bool {
        let has_look_alike = args.other == Some("Amount");
        let fits = |(most, is_open): (i64, bool)| {
            args.amount.is_some_and(|amount| amount <= most)
                && (args.other.is_none() || (is_open && !has_look_alike))
        };
        let is_countable = args.amount.is_some_and(|amount| amount >= 0)
            && if self.has_version_2 { !has_look_alike } else { !args.is_float };
        rule.exact.is_none_or(|exact| self.is_exactly(exact, args))
            && rule.at_most.is_none_or(fits)
            && (rule.budget.is_none() || is_countable)
    }

    fn check_key(&self, sender: Who, request: &Request) -> Result<(), Ruling> {
        let holders = self.admitted().filter(|(seen, first)| {
            request.key.is_some()
                && (first.task, first.key) == (request.task, request.key)
                && (self.has_version_2 || seen.envelope.sender == sender)
                && !seen.frees_key
        });
        // Only version 1 can have left several.
        let order = |who: Who| (who != sender, who.id().0);
        let Some((seen, first)) = holders.min_by_key(|(seen, _)| order(seen.envelope.sender))
        else {
            return Ok(());
        };
        require(!seen.is_erased, Erased, None)?;
        let is_same = if self.has_version_2 {
            first.args.normal() == request.args.normal()
                && first.principal() == request.principal()
                && (first.wants_reply || !request.wants_reply)
        } else {
            first.args == request.args
        };
        require(is_same && first.capability == request.capability, Conflict, None)?;
        Err((Retry, None))
    }

    fn check_counts(&self, request: &Request) -> Result<(), Ruling> {
        for (at, (link, rule)) in request.rules().enumerate() {
            if rule.uses.or(rule.budget).is_none() {
                continue;
            }
            let count = count_of(link, rule);
            let charged = |has_limit: fn(&Rule) -> bool, is_refunded: fn(&Seen) -> bool| {
                let unrefunded = self.admitted().filter(move |(seen, _)| !is_refunded(seen));
                unrefunded.map(|(_, earlier)| earlier).chain([request]).filter(move |each| {
                    each.rules().any(|(link, it)| has_limit(it) && count_of(link, it) == count)
                })
            };
            let uses = charged(|it| it.uses.is_some(), |it| it.is_refunded).count() as u64;
            let spent: i64 = charged(|it| it.budget.is_some(), |it| it.is_amount_refunded)
                .filter_map(|it| it.args.amount)
                .sum();
            require(rule.uses.is_none_or(|most| uses <= most), Exhausted, at)?;
            require(rule.budget.is_none_or(|most| spent <= most as i64), Exhausted, at)?;
            self.check_age(link, at)?;
        }
        Ok(())
    }

    fn check_approvals(
        &self,
        sender: Who,
        request: &Request,
        spent: &mut Vec<Count>,
    ) -> Result<(), Ruling> {
        for (at, (_, rule)) in request.rules().enumerate() {
            let Some((needed, among)) = &rule.approvers else { continue };
            let mut agreed = std::collections::BTreeSet::new();
            let mut refusal = ApprovalRequired;
            for approval in request.approvals.iter().filter(|it| among.contains(&it.issuer)) {
                match self.approval(sender, request, approval, at, spent) {
                    Ok(()) => {
                        agreed.insert(approval.issuer);
                    }
                    Err((ApprovalRequired, _)) => {}
                    Err((code, _)) => refusal = code,
                }
            }
            require(agreed.len() >= usize::from(*needed), refusal, at)?;
        }
        Ok(())
    }

    fn approval(
        &self,
        sender: Who,
        request: &Request,
        approval: &Link,
        at: usize,
        spent: &mut Vec<Count>,
    ) -> Result<(), Ruling> {
        let rule = rule_of(approval, request.capability).ok_or((ApprovalRequired, Some(at)))?;
        let principal = request.chain.iter().find_map(|link| link.principal);
        let says_whom =
            self.has_version_2 && (approval.principal.is_some() || rule.count.is_some());
        let is_of_this = approval.is_approval
            && (!says_whom || approval.principal == principal)
            && !is_critical(approval.extension)
            && (approval.holder, approval.task) == (sender, Some(request.task))
            && approval.issuer != sender
            && (rule.uses, rule.audience) == (Some(1), Some(Tools))
            && rule.exact.is_some_and(|exact| self.is_exactly(exact, request.args));
        require(is_of_this, ApprovalRequired, at)?;
        let above = [&request.chain[..=at], std::slice::from_ref(approval)].concat();
        require(!self.is_revoked(approval, true, &above), Revoked, at)?;
        self.check_validity(approval, at)?;
        let count = count_of(approval, rule);
        let is_spent = self.admitted().any(|(seen, _)| seen.spent_approvals.contains(&count));
        require(!is_spent, Exhausted, at)?;
        spent.push(count);
        self.check_age(approval, at)
    }
}
