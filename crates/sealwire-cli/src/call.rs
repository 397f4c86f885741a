//! `sealwire call`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use sealwire::internal::DirectoryExt;
use sealwire::internal::control::{self, COMMAND_TIMEOUT, CallNews, Cancel, Origin};
use sealwire::internal::options::CallOptions;
use sealwire::internal::proto::internal::PayloadExt;
use sealwire::internal::text::{is_traceparent, parse_span, printable};
use sealwire::{Capability, Directory, Payload, Position, Time};
use sealwire::{ErrorKind, Failure};
use sealwire_os::signal::Signal;

use crate::exit::{self, Exit};
use crate::{Setting, input, output};

/// How long Ctrl-C waits for the receiver to hear of it.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Call a capability at a peer, and print the reply
///
/// Each part of a streamed reply is a line of JSON. With no grant, the node issues itself one for this
/// very message, which holds where the peer trusts it as a root.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d alice call tools notes.search '{\"text\": \"budget\"}'
  sealwire -d worker call tools pay.send @payment.json --grant step.grant --key invoice-17
  sealwire -d alice call tools image.shrink --bytes - < big.png > small.png")]
pub struct Call {
    /// A peer's name, or ID@HOST:PORT
    peer: String,
    /// Such as notes.search
    capability: Capability,
    /// The arguments: JSON, @FILE, or - for stdin [default: null]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    payload: Option<String>,
    /// Send a file's opaque bytes in place of JSON; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "payload")]
    bytes: Option<PathBuf>,
    #[command(flatten)]
    authority: Authority,
    /// Make it a step that happens once: the same key gets the first outcome. With no other task, it
    /// names the task too
    #[arg(long, value_parser = input::Name::new())]
    key: Option<String>,
    /// How long to wait [default: 30s, or in a handler until its own deadline]
    #[arg(long, value_name = "SPAN", value_parser = parse_span)]
    timeout: Option<Duration>,
    /// How long the handler may take [default: the timeout, or with only --no-reply a day]
    #[arg(long, value_name = "SPAN", value_parser = parse_span)]
    deadline: Option<Duration>,
    /// Hand the peer a grant for its handler's onward calls
    #[arg(long, value_name = "FILE")]
    delegate: Vec<PathBuf>,
    /// Attach an approval of this very call
    #[arg(long, value_name = "FILE")]
    approval: Vec<PathBuf>,
    /// If it needs approval, ask its approvers and wait this long for them, such as 1h
    #[arg(long, value_name = "SPAN", value_parser = parse_span, conflicts_with = "approval")]
    wait_for_approval: Option<Duration>,
    /// Ask for no reply, and wait only until the peer has admitted the request
    #[arg(long)]
    no_reply: bool,
    /// Print a reply that is text as it is, and not as a JSON string
    #[arg(short, long)]
    raw: bool,
    /// Carry a W3C trace context [default: that of TRACEPARENT, if it is well formed]
    #[arg(long)]
    traceparent: Option<String>,
}

/// The options that say in which task, and on what authority, a request is sent.
#[derive(clap::Args)]
pub struct Authority {
    /// Act under this grant: in its task, or for a standing grant in a task of one's own
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// The task's name or UUID [default: the grant's, or a new one]
    #[arg(long, value_name = "NAME", value_parser = input::Name::new())]
    task: Option<String>,
}

impl Authority {
    pub fn origin(self) -> Result<Origin> {
        let request =
            variable("SEALWIRE_RECEIVER")?.zip(variable("SEALWIRE_POSITION")?.map(Position));
        Ok(Origin { grants: input::grants(self.grant)?, task: self.task, request })
    }
}

/// One that `serve` sets for its handlers.
pub fn variable<T>(name: &'static str) -> Result<Option<T>>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    std::env::var(name).ok().map(|text| text.parse()).transpose().context(name)
}

impl Call {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let payload = match (&self.bytes, &self.payload) {
            (Some(path), _) => Payload::bytes(input::bytes(path)?),
            (None, json) => input::json(json.as_deref().unwrap_or("null"))?,
        };
        let left =
            variable::<Time>("SEALWIRE_DEADLINE")?.map(|end| end.since(crate::setting::now()));
        // A job that nobody waits for does not end with the handler that sends it.
        let left = left.filter(|left| !left.is_zero() && !self.no_reply);
        let timeout = self.timeout.or(left).or(self.deadline.map(|_| COMMAND_TIMEOUT));
        let inherited = std::env::var("TRACEPARENT").ok().filter(|text| is_traceparent(text));
        let options = CallOptions {
            key: self.key,
            timeout,
            deadline: self.deadline,
            default_timeout: None,
            grant: None,
            delegate: input::grants(self.delegate)?,
            approvals: input::grants(self.approval)?,
            wait_for_approval: self.wait_for_approval,
            traceparent: self.traceparent.or(inherited),
        };
        let has_key = options.key.is_some();
        let call = control::Call {
            origin: self.authority.origin()?,
            peer: self.peer,
            capability: self.capability,
            payload,
            options,
            wants_reply: !self.no_reply,
        };
        let logged = OnceLock::new();
        let mut has_parts = false;
        let mut has_lost_reader = false;
        let each = |news| match news {
            CallNews::Logged(position) => {
                logged.get_or_init(|| position);
                Ok(())
            }
            CallNews::Unreached(cause) => {
                tracing::warn!(cause, "cannot reach a peer, and keeps trying");
                Ok(())
            }
            CallNews::Last(reply) if has_parts && reply == Payload::null() => Ok(()),
            CallNews::Last(reply) => print(&reply, self.raw),
            CallNews::Part(reply) => {
                has_parts = true;
                print(&reply, self.raw).inspect_err(|_| has_lost_reader = true)
            }
        };
        let mut interrupt = Signal::interrupt()?;
        let abandoned = async {
            interrupt.received().await;
            // A step with a key is left to finish, since it can be asked for again.
            abandon(&directory, logged.get().filter(|_| !has_key)).await
        };
        let result = tokio::select! {
            result = control::run(&directory, call, each) => result,
            error = abandoned => Err(error),
        };
        // A running node would notice only when it has another part to pass on.
        if let Some(&request) = logged.get().filter(|_| has_lost_reader && !has_key)
            && let Err(failure) = control::ask(&directory, Cancel(request, CANCEL_TIMEOUT)).await
        {
            output::note(format_args!(
                "the handler may still run, since cancelling it failed: {failure}"
            ));
        }
        result.map_err(|error| match error.downcast() {
            Ok(failure) => advise(failure, &directory, has_key).unwrap_or_else(|error| error),
            Err(error) => error,
        })
    }
}

/// Meanwhile the call goes on, and if it hears how the request ended, that is reported instead.
async fn abandon(directory: &Directory, request: Option<&Position>) -> anyhow::Error {
    let said = match request {
        Some(&at) if control::ask(directory, Cancel(at, CANCEL_TIMEOUT)).await.is_ok() => {
            tokio::time::sleep(CANCEL_TIMEOUT).await;
            "outcome unknown: its receiver was told to cancel it, and has not said how it ended"
        }
        _ => "outcome unknown: this command stopped waiting, and the request may still run",
    };
    Exit(exit::UNSETTLED, said.into()).into()
}

fn print(reply: &Payload, is_raw: bool) -> Result<()> {
    let raw = match reply.view().as_value() {
        Some(value) => match value.text().filter(|_| is_raw) {
            Some(text) => text.as_bytes(),
            None => return output::json([value]),
        },
        None => reply.data(),
    };
    match std::io::stdout().is_terminal() {
        true => output::lines(String::from_utf8_lossy(raw).lines().map(printable)),
        false => output::bytes(raw),
    }
}

/// Adds what the user of this command can do next.
fn advise(mut failure: Failure, directory: &Directory, has_key: bool) -> Result<anyhow::Error> {
    failure.message += &match (failure.kind, &failure.approval_request) {
        (_, Some(request)) => {
            let path = output::quoted(directory.keep_approval_request(&request.parse()?)?);
            format!(
                "\n  the approval request is saved as {path}\
                 \n  each approver runs: sealwire -d THEIR_DIR approve {path} > approval\
                 \n  then repeat this call with: --approval approval\
                 \n  or have them asked for you: --wait-for-approval 1h"
            )
        }
        (ErrorKind::Unknown, _) if has_key => {
            "\n  hint: repeat this call with the same --key to learn its outcome; it will not run twice".into()
        }
        (ErrorKind::Unknown, _) => {
            "\n  hint: `sealwire log query` shows what is known; a call with --key is safe to repeat".into()
        }
        (ErrorKind::Interrupted, _) => {
            "\n  hint: its operator can look with `sealwire log interrupted`, and run it again".into()
        }
        _ => String::new(),
    };
    Ok(failure.into())
}
