//! The demo's directories and processes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use sealwire::internal::control::{self, ChangePeers};
use sealwire::{Directory, Keypair, Peer};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Setting;
use crate::setting::{KEY_VARIABLE, POSTGRES_VARIABLE};

const NAMES: [&str; 4] = ["user", "planner", "worker", "tools"];
/// Each serving agent, and what it trusts the user to grant.
const AGENTS: [(&str, &str); 3] =
    [("planner", "plan.*"), ("worker", "work.*"), ("tools", "files.*")];

pub struct Cast {
    launcher: Vec<OsString>,
    folder: PathBuf,
    pub user: Directory,
    pub tools: Directory,
    pub intruder: Keypair,
    /// The tool server is last.
    agents: Vec<Child>,
}

impl Cast {
    pub async fn start(setting: &Setting, folder: &Path) -> Result<Self> {
        let directory = |name| Directory::new(folder.join(name));
        let mut cast = Self {
            launcher: setting.launcher.clone(),
            folder: folder.into(),
            user: directory("user"),
            tools: directory("tools"),
            intruder: Keypair::from_seed(&rand::random()),
            agents: Vec::new(),
        };
        let user = cast.user.init()?.identity();
        for (name, pattern) in AGENTS {
            directory(name).init()?;
            directory(name).configure(|config| {
                config.trust.push((user, pattern.parse()?));
                Ok(config.listen_at("127.0.0.1:0")?)
            })?;
        }
        cast.introduce("user", user.into()).await?;
        cast.introduce("intruder", cast.intruder.identity().into()).await?;
        for (name, _) in AGENTS {
            cast.launch(name).await?;
        }
        Ok(cast)
    }

    async fn introduce(&self, name: &str, peer: Peer) -> Result<()> {
        for other in NAMES.into_iter().filter(|other| *other != name) {
            let add = ChangePeers::Add(name.into(), peer.clone());
            control::ask(&Directory::new(self.folder.join(other)), add).await?;
        }
        Ok(())
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).arg("-d").arg(self.folder.join(name));
        command.env_remove(KEY_VARIABLE).env_remove(POSTGRES_VARIABLE).kill_on_drop(true);
        command
    }

    /// Starts an agent, tells the others where it listens, and returns its process id.
    async fn launch(&mut self, name: &str) -> Result<u32> {
        let mut command = self.command(name);
        command.args(["demo", "--agent", name]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut agent, failed) = (command.spawn()?, || format!("the {name} did not start"));
        let mut lines = BufReader::new(agent.stdout.take().with_context(failed)?).lines();
        self.introduce(name, lines.next_line().await?.with_context(failed)?.parse()?).await?;
        let process = agent.id().with_context(failed)?;
        self.agents.push(agent);
        Ok(process)
    }

    pub fn tools_peer(&self) -> Result<Peer> {
        Ok(self.user.config()?.peers.resolve("tools")?)
    }

    /// Runs `sealwire call` as `caller`. The inner result is its reply, or what it said went wrong.
    pub async fn call(
        &self,
        caller: &str,
        peer: &str,
        capability: &str,
        arguments: &Value,
        options: &[&str],
    ) -> Result<Result<Value>> {
        let mut command = self.command(caller);
        let call = command.args(["call", peer, capability, &arguments.to_string()]).args(options);
        let output = call.output().await?;
        Ok(match output.status.success() {
            true => Ok(serde_json::from_slice(&output.stdout)?),
            false => Err(anyhow!("{}", String::from_utf8_lossy(&output.stderr))),
        })
    }

    /// Kills the tool server and starts it again. Returns the old process id and the new.
    pub async fn crash_tools(&mut self) -> Result<(u32, u32)> {
        let mut tools = self.agents.pop().context("no agent is running")?;
        let killed = tools.id().context("the tool server had stopped by itself")?;
        tools.kill().await?;
        Ok((killed, self.launch("tools").await?))
    }

    pub async fn stop(self) -> Result<()> {
        for mut agent in self.agents {
            // Waiting closes its stdin.
            let status = agent.wait().await?;
            ensure!(status.success(), "an agent ended with {status}");
        }
        Ok(())
    }
}
