//! `sealwire demo`: four agents in processes of their own, and what becomes of attempts to cheat.

mod agents;
mod cast;
mod intruder;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sealwire::internal::control::{self, Query};
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Code, Grant, minutes};
use serde_json::{Value, json};

use crate::{Setting, output};
use agents::{Role, under};
use cast::Cast;

const FOLDER: &str = "sealwire-demo";
const TASK: &str = "word-report";
const FILES: [(&str, &str); 3] = [
    ("shared/agenda.txt", "Review the budget, then plan the launch.\n"),
    ("shared/minutes.txt", "The budget passed. The launch moves to spring.\n"),
    ("private/salaries.txt", "Not for the user's eyes.\n"),
];

/// Run a small swarm on this machine, and show what it refuses
///
/// It leaves its files and logs in a new folder, `sealwire-demo` or `sealwire-demo-2` and so on.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire demo")]
pub struct Demo {
    /// Be one of the demo's agents, until stdin closes
    #[arg(long, hide = true)]
    agent: Option<Role>,
}

impl Demo {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        if let Some(role) = self.agent {
            return role.serve(&setting.directory()?).await;
        }
        let folder = new_folder().context("cannot make a folder for the demo here")?;
        for (name, text) in FILES {
            let path = folder.join("files").join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        let mut show =
            Show { cast: Cast::start(setting, &folder).await?, files: folder.join("files") };
        output::line(
            "A user, a planner, a worker and a tool server, each with its own key, process and log.",
        )?;
        show.work().await?;
        show.forgery().await?;
        show.deputy().await?;
        show.expiry().await?;
        show.crash_and_replay().await?;
        show.cast.stop().await?;

        let program: Vec<_> = setting.launcher.iter().map(output::quoted).collect();
        let tools = output::quoted(folder.join("tools"));
        output::line("\nEach verdict is in the logs. See the tool server's with:\n")?;
        output::line(format_args!("  {} -d {tools} log query --direction in", program.join(" ")))
    }
}

/// Nothing that exists is touched.
fn new_folder() -> std::io::Result<PathBuf> {
    let mut name = FOLDER.to_owned();
    let mut number = 1;
    loop {
        match fs::create_dir(&name) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => number += 1,
            made => return made.and_then(|()| fs::canonicalize(name)),
        }
        name = format!("{FOLDER}-{number}");
    }
}

struct Show {
    cast: Cast,
    files: PathBuf,
}

fn scene(title: &str) -> Result<()> {
    output::line(format_args!("\n{title}"))
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    output::lines(line.to_string().lines().map(|line| format!("   {line}")))
}

impl Show {
    /// Lets `holder` use the shared files, and no others, in the user's task.
    fn share_with(&self, holder: &str, ttl: Duration) -> Result<Grant> {
        let grant = self.cast.user.issuer()?.grant(holder).task(TASK).ttl(ttl).depth(1);
        let files = grant.allow("files.*").at("tools").when(&under(&self.files.join("shared")));
        Ok(files.when("text any").and().allow("work.*").at("worker").issue()?)
    }

    /// Fails unless the last request in the tool server's log got this verdict.
    async fn expect(&self, expected: Code) -> Result<()> {
        let direction = Some(Direction::In);
        let kind = Some(EnvelopeKind::Request);
        let query = Query::new(Filter { direction, kind, ..Filter::default() });
        let rows = control::ask(&self.cast.tools, query).await?.rows;
        let row: Value = serde_json::from_str(rows.lines().last().context("its log is empty")?)?;
        let verdict = row["verdict"].as_str().unwrap_or_default();
        ensure!(
            verdict == expected.as_str(),
            "the tool server logged `{verdict}`, not `{expected}`"
        );
        say(format_args!("verdict in the tool server's log: {verdict}"))
    }

    async fn work(&self) -> Result<()> {
        scene("1. Real work. The user asks the planner for a word count of the shared files.")?;
        let shared = self.files.join("shared");
        let grant = self.share_with("planner", minutes(5))?;
        let options = ["--delegate", &grant.to_string()];
        self.cast
            .call("user", "planner", "plan.report", &json!({ "path": shared }), &options)
            .await??;
        say(
            "The planner gave the worker a grant for one read of each file, and wrote report.txt:",
        )?;
        let report = fs::read_to_string(shared.join("report.txt"))?;
        ensure!(
            report == "agenda.txt: 7 words\nminutes.txt: 8 words\n",
            "the report is wrong: {report}"
        );
        say(report)?;
        self.expect(Code::Admitted).await
    }

    async fn forgery(&self) -> Result<()> {
        scene(
            "2. A forged sender. An intruder sends a request in the user's name, with the user's grant.",
        )?;
        let grant = self.share_with(&self.cast.user.key()?.identity().to_string(), minutes(5))?;
        let arguments = json!({ "path": self.files.join("shared/agenda.txt") });
        let forged =
            intruder::forge(&self.cast.intruder, &grant, &self.cast.tools_peer()?, &arguments)?;
        intruder::deliver(&self.cast.intruder, &self.cast.tools_peer()?, &forged).await?;
        self.expect(Code::BadSignature).await
    }

    async fn deputy(&self) -> Result<()> {
        scene(
            "3. A confused deputy. The worker may read the private files, but the user may not.",
        )?;
        let secret = json!({ "path": self.files.join("private/salaries.txt") });
        let own = self.cast.tools.issuer()?.grant("worker").allow("files.read").ttl(minutes(5));
        let own = own.when(&under(&self.files.join("private"))).issue()?.to_string();
        say("The worker reads salaries.txt in its own name.")?;
        self.cast.call("worker", "tools", "files.read", &secret, &["--grant", &own]).await??;
        self.expect(Code::Admitted).await?;
        say("The user asks the worker to read it. The worker has only what the user delegated.")?;
        let options = ["--delegate", &self.share_with("worker", minutes(5))?.to_string()];
        let answer = self.cast.call("user", "worker", "work.count", &secret, &options).await?;
        say(answer.err().context("the worker read a private file for the user")?)?;
        self.expect(Code::ConstraintFailed).await
    }

    async fn expiry(&self) -> Result<()> {
        scene("4. An expired grant. The worker uses one of the user's after its time.")?;
        let ttl = Duration::from_millis(200);
        let options = ["--grant", &self.share_with("worker", ttl)?.to_string()];
        tokio::time::sleep(ttl * 2).await;
        let agenda = json!({ "path": self.files.join("shared/agenda.txt") });
        let answer = self.cast.call("worker", "tools", "files.read", &agenda, &options).await?;
        say(answer.err().context("an expired grant was honoured")?)?;
        self.expect(Code::Expired).await
    }

    async fn crash_and_replay(&mut self) -> Result<()> {
        scene("5. A crash. The user appends a line to orders.txt, and the tool server is killed.")?;
        let orders = self.files.join("shared/orders.txt");
        let first = self.order(&orders).await?;
        say(format_args!("reply: {first}"))?;
        let (old, new) = self.cast.crash_tools().await?;
        say(format_args!("killed process {old} with SIGKILL, and restarted it as process {new}"))?;

        scene(
            "6. A replay. The intruder has captured the bytes of that request, and sends them again.",
        )?;
        let captured = intruder::capture(&self.cast.user, "files.append")?;
        intruder::deliver(&self.cast.intruder, &self.cast.tools_peer()?, &captured).await?;
        self.expect(Code::Replay).await?;

        scene("7. A repeated step. The user repeats the append with the same idempotency key.")?;
        let second = self.order(&orders).await?;
        ensure!(second == first, "the repeated step got {second}, and the first {first}");
        say(format_args!("reply: {second}, the first result, from the user's own log"))?;
        say("The user also resends the request itself, as after a lost receipt.")?;
        intruder::deliver(&self.cast.user.key()?, &self.cast.tools_peer()?, &captured).await?;
        self.expect(Code::Retry).await?;
        let lines = fs::read_to_string(&orders)?.lines().count();
        ensure!(lines == 1, "orders.txt has {lines} lines, so the step ran again");
        say("orders.txt still has 1 line: the step was not run again")
    }

    async fn order(&self, path: &Path) -> Result<Value> {
        let grant = self.share_with(&self.cast.user.key()?.identity().to_string(), minutes(5))?;
        let options = ["--grant", &grant.to_string(), "--key", "order-1"];
        let order = json!({ "path": path, "text": "Order 200 launch posters.\n" });
        self.cast.call("user", "tools", "files.append", &order, &options).await?
    }
}
