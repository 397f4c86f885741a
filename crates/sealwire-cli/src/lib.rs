//! The `sealwire` command: one module for each of its commands, on the library's public API.
//! `docs/cli.md` is its manual.

mod approvals;
mod approve;
mod audit;
mod call;
mod demo;
mod discover;
mod exit;
mod grant;
mod init;
mod input;
mod inspect;
mod log;
mod logging;
mod mcp;
mod output;
mod page;
mod peer;
mod progress;
mod relay;
mod remaining;
mod revoke;
mod serve;
mod setting;
mod status;
mod trust;

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use setting::Setting;

/// Signed, authorized and durably logged messages between agents
#[derive(Parser)]
#[command(
    name = "sealwire",
    version,
    after_help = "\
A first call:
  sealwire -d alice init
  sealwire -d tools init --listen 127.0.0.1:7401
  sealwire -d tools trust add $(sealwire -d alice id) 'text.*'
  sealwire -d tools serve --exec 'text.upper=tr a-z A-Z' &
  sealwire -d alice call $(sealwire -d tools id)@127.0.0.1:7401 text.upper '\"hello\"'

Exit status: 0 done, 1 error or failed handler, 2 usage, 3 refused,
4 not delivered, outcome unknown or interrupted."
)]
struct Arguments {
    #[command(flatten)]
    setting: Setting,
    #[command(flatten)]
    logging: logging::Logging,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    /// Print this directory's identity
    #[command(after_help = "Example:\n  sealwire -d alice id")]
    Id,
    #[command(subcommand)]
    Trust(trust::Trust),
    #[command(subcommand)]
    Peer(peer::Peers),
    Serve(serve::Serve),
    Relay(relay::Run),
    Status(status::Status),
    Call(call::Call),
    Discover(discover::Discover),
    Grant(grant::Issue),
    Approve(approve::Approve),
    Approvals(approvals::Approvals),
    Remaining(remaining::Remaining),
    Revoke(revoke::Revoke),
    Revocations(revoke::List),
    Inspect(inspect::Inspect),
    #[command(subcommand)]
    Log(log::Log),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  source <(sealwire completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self, setting: &Setting) -> Result<()> {
        match self {
            Self::Demo(command) => command.run(setting).await,
            Self::Init(command) => command.run(setting).await,
            Self::Id => output::line(setting.directory()?.key()?.identity()),
            Self::Trust(command) => command.run(setting).await,
            Self::Peer(command) => command.run(setting).await,
            Self::Serve(command) => command.run(setting).await,
            Self::Relay(command) => command.run(setting).await,
            Self::Status(command) => command.run(setting).await,
            Self::Call(command) => command.run(setting).await,
            Self::Discover(command) => command.run(setting).await,
            Self::Grant(command) => command.run(setting).await,
            Self::Approve(command) => command.run(setting),
            Self::Approvals(command) => command.run(setting).await,
            Self::Remaining(command) => command.run(setting).await,
            Self::Revoke(command) => command.run(setting).await,
            Self::Revocations(command) => command.run(setting).await,
            Self::Inspect(command) => command.run(setting),
            Self::Log(command) => command.run(setting).await,
            Self::Mcp(command) => command.run(setting).await,
            Self::Audit(command) => command.run(setting),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "sealwire", &mut script);
                output::bytes(&script)
            }
        }
    }
}

/// Runs one command, and returns its exit status. `arguments` follow the program's name. `launcher`
/// starts this same program again: its path, or words such as `python -m sealwire`.
pub fn run(launcher: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    // Before any thread starts, which would keep the process out of new namespaces.
    if let Some(status) = sealwire_os::confine::enter(&launcher, &arguments) {
        return status;
    }
    let parsed = Arguments::try_parse_from(["sealwire".into()].into_iter().chain(arguments));
    let run = |Arguments { mut setting, logging, command }| {
        setting.launcher = launcher;
        logging.start();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if !matches!(command, Command::Serve(_) | Command::Relay(_)) {
            runtime.worker_threads(2);
        }
        let runtime = runtime.enable_all().build()?;
        let result = runtime.block_on(command.run(&setting));
        // A name lookup or a read of stdin may still be blocking a thread.
        runtime.shutdown_background();
        result
    };
    parsed.map_err(Into::into).and_then(run).map_or_else(|error| exit::report(&error), |()| 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments of each example in a command's help.
    fn examples(command: &clap::Command) -> Vec<Vec<String>> {
        let identity = sealwire::Keypair::from_seed(&[1; 32]).identity().to_string();
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let placeholders = ["did:key:z6Mk…", "$(sealwire -d alice id)", "$(sealwire -d tools id)"];
        let help = placeholders.iter().fold(help, |help, text| help.replace(text, &identity));
        let help = help.replace("\\\n", "").replace("source <(", "").replace(')', "");
        let words = |line| shlex::split(line).unwrap().into_iter();
        let lines = help.lines().filter(|line| line.starts_with("  sealwire "));
        lines
            .map(|line| {
                words(line).take_while(|it| !it.starts_with(['<', '>', '&', '|'])).collect()
            })
            .collect()
    }

    fn check(command: &clap::Command, path: &[&str], faults: &mut Vec<String>) {
        let examples = examples(command);
        let is_own = |words: &Vec<String>| words.windows(path.len()).any(|run| run == path);
        if !examples.iter().any(is_own) {
            faults.push(format!("{path:?} has no example"));
        }
        for words in examples {
            faults.extend(
                Arguments::try_parse_from(&words).err().map(|it| format!("{words:?}: {it}")),
            );
        }
        let parents = path.strip_prefix(&["sealwire"]).unwrap_or(path);
        for below in command.get_subcommands().filter(|below| !below.is_hide_set()) {
            check(below, &[parents, &[below.get_name()]].concat(), faults);
        }
    }

    #[test]
    fn every_command_has_an_example_and_each_example_parses() {
        let mut faults = Vec::new();
        check(&Arguments::command(), &["sealwire"], &mut faults);
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}
