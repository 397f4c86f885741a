//! `sealwire grant`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sealwire::internal::options::{GrantOptions, RuleOptions};
use sealwire::internal::text::parse_span;
use sealwire::internal::{GrantBuilderExt, begin_grant, control};
use sealwire::{Grant, GrantBuilder, Payload, TaskId, Time};

use crate::call::variable;
use crate::{Setting, exit, input, output};

/// Issue a grant, and print it as one line
///
/// With no task and no parent it is standing authority, which its holder can use only in its own
/// name. Under a parent, whatever is left out is inherited.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d alice grant --to planner --allow 'notes.*' --ttl 8h --depth 1 > planner.grant
  sealwire -d planner grant --from planner.grant --task report --to worker --ttl 5m \\
      --allow notes.read --at tools --uses 20 --where 'path under /srv/a' > step.grant
  sealwire -d alice grant --to worker --task pay --ttl 5m --allow pay.send --at bank \\
      --once '{\"to\": \"acme\", \"amount\": 120}'
  sealwire -d tools grant --to worker --member 'text.*' --ttl 1d > member.grant
  sealwire -d alice grant --file step.toml --to worker")]
pub struct Issue {
    /// The holder: an identity, or a peer's name
    #[arg(long, value_name = "ID", required_unless_present = "file")]
    to: Option<String>,
    /// How long it lasts, such as 5m or 7d [default: as long as its parent]
    #[arg(long, value_name = "SPAN", value_parser = parse_span, required_unless_present_any = ["file", "from"])]
    ttl: Option<Duration>,
    /// When it starts to hold [default: now]
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    not_before: Option<Time>,
    /// Bind it to a task of this identity's
    #[arg(long, value_name = "NAME", value_parser = input::Name::new())]
    task: Option<String>,
    /// The user for whom the task is done
    #[arg(long, value_name = "LOGIN")]
    principal: Option<String>,
    /// Delegate from a grant that this identity holds
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// How many more times it may be delegated [default: 0]
    #[arg(long, value_name = "N")]
    depth: Option<u8>,
    /// Name its count. A grant with the same key in the same task goes on with the same uses and budget
    /// [default: in a task, an equal grant does]
    #[arg(long, value_name = "NAME", value_parser = input::Name::new())]
    key: Option<String>,
    /// Make it a member grant, with which its holder serves these for this identity: `serve --for`
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',', conflicts_with = "Rule")]
    member: Vec<String>,
    /// Let that member begin tasks in this identity's name too, with all its authority
    #[arg(long, requires = "member")]
    begin_tasks: bool,
    /// Read the grant from TOML. The options above win over it
    #[arg(long, value_name = "TOML", conflicts_with = "Rule")]
    file: Option<PathBuf>,
    #[command(flatten)]
    rule: Rule,
    /// Make it message-scoped: one use, with this exact payload
    #[arg(long, value_name = "JSON", conflicts_with_all = ["payload", "uses"], allow_negative_numbers = true)]
    once: Option<String>,
    /// Issue a message-scoped grant for each line of a JSON Lines file, all under one seal
    #[arg(long, value_name = "FILE", conflicts_with_all = ["once", "payload", "uses"])]
    once_each: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What it allows")]
struct Rule {
    /// A capability, 'notes.*' or '*'. They share the limits below
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',')]
    allow: Vec<String>,
    /// The one receiver at which it holds. Uses and budgets need one
    #[arg(long, value_name = "ID")]
    at: Option<String>,
    /// How many calls it allows in all
    #[arg(long, value_name = "N")]
    uses: Option<u64>,
    /// Limit the sum of a whole-number argument over all calls
    #[arg(long, value_name = "FIELD=N", value_parser = parse_budget)]
    budget: Option<(String, u64)>,
    /// Constrain an argument: 'path under /srv/a', 'amount <= 500', 'env in staging,dev'. Arguments
    /// that no condition lists are then refused
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Let through arguments that no condition lists
    #[arg(long)]
    other_arguments: bool,
    /// Allow only this exact payload: JSON, @FILE or -
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    payload: Option<String>,
    /// Have each call approved by this identity
    #[arg(long = "approver", value_name = "ID", value_delimiter = ',')]
    approvers: Vec<String>,
    /// How many of the approvers each call needs [default: all]
    #[arg(long, value_name = "M", requires = "approvers")]
    approvals: Option<u8>,
    /// Need approval only past a threshold, such as 'cents > 5000'
    #[arg(long, value_name = "CONDITION")]
    approve_when: Vec<String>,
}

impl Rule {
    fn read(self) -> Result<RuleOptions> {
        Ok(RuleOptions {
            allow: given(self.allow),
            at: self.at,
            uses: self.uses,
            budget: self.budget.map(|budget| [budget].into()),
            conditions: given(self.conditions),
            other_arguments: self.other_arguments,
            payload: self.payload.as_deref().map(input::json).transpose()?,
            approvers: given(self.approvers),
            approvals_needed: self.approvals,
            approve_when: given(self.approve_when),
            overrides: false,
        })
    }
}

/// A flag that was never given has no values.
fn given(values: Vec<String>) -> Option<Vec<String>> {
    (!values.is_empty()).then_some(values)
}

fn parse_budget(text: &str) -> Result<(String, u64)> {
    match text.rsplit_once('=').map(|(field, limit)| (field.trim(), limit.trim().parse())) {
        Some((field, Ok(limit))) => Ok((field.into(), limit)),
        _ => bail!("write a field and a whole number, as in amount=500"),
    }
}

impl Issue {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let issuer = control::issuer(&setting.directory()?).await?;
        let payloads = match (&self.once, &self.once_each) {
            (Some(json), _) => Some(vec![input::json(json)?]),
            (None, lines) => {
                lines.as_ref().map(|path| input::parse(path, json_lines)).transpose()?
            }
        };
        let options = self.options()?;
        let grants = match payloads {
            Some(payloads) => {
                let scoped = payloads.into_iter().map(|payload| options.message_scoped(payload));
                scoped.collect::<Result<_, _>>().map_err(|error| exit::usage(error.to_string()))?
            }
            None => vec![options],
        };
        let builders = grants.iter().map(|options| in_handler(begin_grant(&issuer, options)?));
        let grants = issuer.issue_all(builders.collect::<Result<Vec<_>>>()?)?;
        output::lines(grants.iter().map(Grant::to_text).collect::<Result<Vec<_>, _>>()?)
    }

    fn options(self) -> Result<GrantOptions> {
        let file = match &self.file {
            Some(path) => input::parse(path, str::parse)?,
            None => GrantOptions { rule: self.rule.read()?, ..GrantOptions::default() },
        };
        Ok(GrantOptions {
            to: self.to.or(file.to),
            ttl: self.ttl.or(file.ttl),
            not_before: self.not_before.or(file.not_before),
            task: self.task.or(file.task),
            principal: self.principal.or(file.principal),
            depth: self.depth.or(file.depth),
            key: self.key.or(file.key),
            member: given(self.member).or(file.member),
            begin_tasks: self.begin_tasks || file.begin_tasks,
            parent: self.from.as_deref().map(input::grant).transpose()?,
            ..file
        })
    }
}

/// What a shell handler issues for one request is counted apart from what it issues for another.
fn in_handler(builder: GrantBuilder) -> Result<GrantBuilder> {
    let task = variable("SEALWIRE_ORIGINATOR")?.zip(variable::<String>("SEALWIRE_TASK")?);
    let (Some((originator, task)), Some(position)) = (task, variable::<u64>("SEALWIRE_POSITION")?)
    else {
        return Ok(builder);
    };
    let key = variable::<String>("SEALWIRE_IDEMPOTENCY_KEY")?;
    Ok(builder.for_request(
        &TaskId::named(originator, &task),
        key.as_deref(),
        &position.to_be_bytes(),
    ))
}

fn json_lines(text: &str) -> Result<Vec<Payload>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| Payload::from_json(line).with_context(|| format!("line {number}"));
    let payloads = lines.map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(!payloads.is_empty(), "it has no line of JSON");
    Ok(payloads)
}
