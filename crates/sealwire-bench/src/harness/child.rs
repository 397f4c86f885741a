//! Child processes: this program again, in a role. Parent and child exchange lines of JSON, and a
//! child ends when its standard input does, so none outlives even a parent that was killed.

use std::io::Write;
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;
use tokio::sync::{Mutex, mpsc};

const ROLE_FLAG: &str = "--role";

pub struct Role {
    pub name: &'static str,
    pub run: fn(Parent) -> LocalBoxFuture<'static, Result<()>>,
}

/// Dropping it ends the process and waits for that.
pub struct Child {
    role: &'static str,
    process: process::Child,
    lines: Mutex<Lines<BufReader<ChildStdout>>>,
}

impl Child {
    /// The child hears `setup` first.
    pub fn start(role: &Role, setup: &impl Serialize) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([ROLE_FLAG, role.name]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot start {}", role.name))?;
        let output = ChildStdout::from_std(process.stdout.take().expect("it is piped"))?;
        let child = Self { role: role.name, process, lines: BufReader::new(output).lines().into() };
        child.tell(setup)?;
        Ok(child)
    }

    /// Runs another program, which is killed when this is dropped. Its output is discarded.
    pub async fn program(name: &str, arguments: &[&str]) -> Result<Self> {
        let child = Self::start(&GUARD, &(name, arguments))?;
        child.receive::<Result<(), String>>().await?.map_err(anyhow::Error::msg)?;
        Ok(child)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Result<()> {
        Ok(self.process.kill()?)
    }

    pub fn tell(&self, message: &impl Serialize) -> Result<()> {
        let mut input = self.process.stdin.as_ref().expect("it is piped");
        let line = serde_json::to_string(message)? + "\n";
        input.write_all(line.as_bytes()).with_context(|| format!("the {} has ended", self.role))
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let line = self.lines.lock().await.next_line().await?;
        Ok(serde_json::from_str(&line.with_context(|| format!("the {} has ended", self.role))?)?)
    }

    /// For a role that has come to [`Parent::answer`].
    pub async fn ask<T: DeserializeOwned>(&self) -> Result<T> {
        self.tell(&())?;
        self.receive().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // This closes its standard input first.
        drop(self.process.wait());
    }
}

/// A child's view of the process that started it.
pub struct Parent(mpsc::UnboundedReceiver<String>);

/// The role that this process was started in, if any.
pub fn own_role(mut roles: impl Iterator<Item = &'static Role>) -> Option<(&'static Role, Parent)> {
    let mut arguments = std::env::args_os().skip(1);
    let name = arguments.next().filter(|flag| flag == ROLE_FLAG).and(arguments.next())?;
    let role = roles.find(|role| name == role.name)?;
    let (lines, heard) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|line| drop(lines.send(line)));
        // A guard has its program to end first.
        if role.name != GUARD.name {
            process::exit(0);
        }
    });
    Some((role, Parent(heard)))
}

impl Parent {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(serde_json::from_str(&self.0.recv().await.context("the parent has ended")?)?)
    }

    pub fn tell(&self, message: &impl Serialize) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(message)?)?)
    }

    /// Answers every [`Child::ask`] from now on.
    pub async fn answer<T: Serialize>(mut self, answer: impl Fn() -> T) -> Result<()> {
        while self.0.recv().await.is_some() {
            self.tell(&answer())?;
        }
        Ok(())
    }
}

/// Ends a program that does not watch its standard input.
pub const GUARD: Role = Role { name: "guard", run: |parent| Box::pin(guard(parent)) };

async fn guard(mut parent: Parent) -> Result<()> {
    let (name, arguments): (String, Vec<String>) = parent.receive().await?;
    let mut command = tokio::process::Command::new(&name);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    match command.kill_on_drop(true).spawn() {
        Ok(mut program) => {
            parent.tell(&Ok::<_, ()>(()))?;
            parent.answer(|| ()).await?;
            Ok(program.kill().await?)
        }
        Err(error) => parent.tell(&Err::<(), _>(format!("cannot run {name}: {error}"))),
    }
}
