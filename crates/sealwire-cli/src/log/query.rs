//! `sealwire log query`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sealwire::internal::control::{self, Follow, FollowNews};
use sealwire::log::{Condition, Direction, EnvelopeKind, Filter, Omissions};
use sealwire::{Code, Directory, Outcome, Pattern, Position, TaskId, Time};
use sealwire::{ErrorKind, Failure};

use super::rows::{Printer, Shape};
use crate::audit::{Archives, Opened, short};
use crate::output::warn;
use crate::progress::Bar;
use crate::{Setting, input};

/// List the logged envelopes that meet every condition, oldest first
///
/// A time is written as in 2027-01-31, '2027-01-31 09:30', 2027-01-31T09:30Z, 09:30, yesterday or
/// '10m ago'. With no offset it is local time.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d tools log query --task report
  sealwire -d tools log query --verdict constraint_failed --since 1h --json
  sealwire -d bank log query --principal ada --since 7d --where 'cents > 10000' --payloads
  sealwire -d tools log query --since 2027-01-02 --count-by sender,verdict --csv")]
pub struct Query {
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    archives: Archives,
}

/// The options that choose envelopes.
#[derive(clap::Args)]
pub struct Conditions {
    /// The task's name or UUID
    #[arg(long, value_name = "NAME|UUID", value_parser = input::Name::new())]
    task: Option<String>,
    /// Who asked for the task: an identity, or a peer's name
    #[arg(long, value_name = "ID")]
    originator: Option<String>,
    /// The user for whom the task was done
    #[arg(long, value_name = "LOGIN", value_parser = input::Name::new())]
    principal: Option<String>,
    /// Who sent it
    #[arg(long, value_name = "ID")]
    sender: Option<String>,
    /// Whom it was for
    #[arg(long, value_name = "ID")]
    receiver: Option<String>,
    /// Whose connection brought it
    #[arg(long, value_name = "ID")]
    carrier: Option<String>,
    /// A capability, or a pattern
    #[arg(long, value_name = "PATTERN")]
    capability: Option<Pattern>,
    /// A grant anywhere in its chains or approvals
    #[arg(long, value_name = "FILE|DIGEST")]
    grant: Option<String>,
    /// in or out
    #[arg(long)]
    direction: Option<Direction>,
    /// request, reply, cancel, renew or revoke
    #[arg(long)]
    kind: Option<EnvelopeKind>,
    /// admitted, or a code such as replay
    #[arg(long, value_name = "CODE")]
    verdict: Option<Code>,
    /// Only what was refused, for whatever reason
    #[arg(long)]
    refused: bool,
    /// A condition on its payload, as in a grant: 'cents > 10000'. It may be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// done, failed, cancelled or interrupted
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Logged at or after this time
    #[arg(long, value_name = "TIME", value_parser = input::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Logged before this time
    #[arg(long, value_name = "TIME", value_parser = input::time, allow_hyphen_values = true)]
    until: Option<Time>,
    /// Logged after this position, for paging
    #[arg(long, value_name = "POSITION")]
    after: Option<u64>,
    /// Logged before this position
    #[arg(long, value_name = "POSITION")]
    before: Option<u64>,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Conditions {
    /// The filter, with short ids looked up in the logs.
    pub fn filter_in(mut self, logs: &Opened) -> Result<Filter> {
        for text in self.identities().into_iter().flatten() {
            *text = logs.identity(text)?.to_string();
        }
        let task = self.task.map(|text| logs.subject(&text, None)).transpose()?;
        self.task = task.map(|task| task.uuid.to_string());
        if let Some(text) = self.grant.as_mut().filter(|text| short::is_grant(text)) {
            *text = logs.grant(text)?.to_string();
        }
        self.filter(&logs.names)
    }

    fn identities(&mut self) -> [&mut Option<String>; 4] {
        [&mut self.originator, &mut self.sender, &mut self.receiver, &mut self.carrier]
    }

    fn has_short_id(&mut self, names: &sealwire::Aliases) -> bool {
        let is_short = |text: &mut String| short::is_identity(text) && names.resolve(text).is_err();
        self.identities().into_iter().flatten().any(is_short)
            || self.task.as_deref().is_some_and(short::is_task)
            || self.grant.as_deref().is_some_and(short::is_grant)
    }

    pub fn filter(self, names: &sealwire::Aliases) -> Result<Filter> {
        let identity = |name: Option<String>| {
            name.map(|name| names.resolve(&name).map(|peer| peer.identity())).transpose()
        };
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(crate::exit::usage(
                "no time is both at or after `since` and before `until`",
            ));
        }
        let digest = |text: String| {
            text.parse().or_else(|_| input::grant(Path::new(&text)).map(|grant| grant.digest()))
        };
        Ok(Filter {
            task: self.task.as_deref().map(TaskId::uuid_of),
            originator: identity(self.originator)?,
            principal: self.principal,
            sender: identity(self.sender)?,
            receiver: identity(self.receiver)?,
            capability: self.capability,
            grant: self.grant.map(digest).transpose()?,
            direction: self.direction,
            kind: self.kind,
            verdict: self.verdict,
            outcome: self.outcome,
            since: self.since,
            until: self.until,
            after: self.after.map(Position),
            before: self.before.map(Position),
            limit: self.limit,
            carrier: identity(self.carrier)?,
            refused: self.refused,
            conditions: self.conditions,
            ..Filter::default()
        })
    }
}

impl Query {
    pub async fn run(mut self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let names = setting.explainer()?.names;
        let filter = self.shape.asking(match self.conditions.has_short_id(&names) {
            true => tokio::task::block_in_place(|| {
                self.conditions.filter_in(&Opened::own(setting, &self.archives)?)
            })?,
            false => self.conditions.filter(&names)?,
        });
        let mut printer = self.shape.printer(names);
        if self.archives.are_given() {
            return tokio::task::block_in_place(|| {
                let Opened { sources, .. } = Opened::own(setting, &self.archives)?;
                crate::audit::query::print(&sources, filter, &self.shape, printer)
            });
        }
        if let Some(by) = self.shape.groups() {
            let bar = Bar::spinner("counting");
            let found = control::ask(&directory, control::Count(filter, by.clone())).await?;
            drop(bar);
            printer.counts(&by, found.counts)?;
            warn(found.omissions.warnings());
            return Ok(());
        }
        if self.shape.follow {
            return follow(&directory, filter, printer).await;
        }
        print(&directory, filter, &mut printer).await
    }
}

pub async fn print(directory: &Directory, filter: Filter, printer: &mut Printer) -> Result<()> {
    let mut next = Some(control::Query::new(filter));
    let mut omissions = Omissions::default();
    while let Some(query) = next {
        let page = control::ask(directory, query).await?;
        printer.rows(page.rows)?;
        omissions.add(page.omissions);
        next = page.next;
    }
    warn(omissions.warnings());
    Ok(())
}

/// It asks again and again, so the log is free in between and the node may stop and start.
async fn follow(directory: &Directory, filter: Filter, mut printer: Printer) -> Result<()> {
    let mut from = None;
    loop {
        let mut next = 0;
        let mut pause = Duration::ZERO;
        let each = |news| match news {
            FollowNews::Rows(rows) => printer.rows(rows),
            FollowNews::GoOn { from, is_running, omissions } => {
                warn(omissions.warnings());
                next = from;
                pause = Duration::from_millis(if is_running { 100 } else { 1000 });
                Ok(())
            }
        };
        match control::run(directory, Follow { filter: filter.clone(), from }, each).await {
            // The node stopped while it was being asked.
            Err(error) if error.downcast_ref().is_some_and(is_cut_off) => continue,
            asked => asked?,
        }
        if from.replace(next).is_none() {
            let logged = filter.within(Position(0)..Position::new(next, 0));
            print(directory, logged, &mut printer).await?;
        }
        tokio::time::sleep(pause).await;
    }
}

fn is_cut_off(failure: &Failure) -> bool {
    failure.kind == ErrorKind::Unknown
}
