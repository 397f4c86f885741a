//! The demo's serving agents. Each is an ordinary program on the library.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use sealwire::{Directory, HandlerError, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    Planner,
    Worker,
    Tools,
}

impl Role {
    /// Stdin closes when the demo ends, however it ends.
    pub async fn serve(self, directory: &Directory) -> Result<()> {
        let node = match self {
            Self::Planner => directory.node().handle("plan.report", plan_report),
            Self::Worker => directory.node().handle("work.count", count_words),
            Self::Tools => (directory.node().handle("files.list", list))
                .handle("files.read", read)
                .handle("files.append", append),
        };
        let node = node.start().await?;
        output::line(node.peer())?;
        io::stdin().read_to_end(&mut Vec::new())?;
        Ok(node.shutdown().await?)
    }
}

/// The condition that keeps `path` in a folder.
pub fn under(folder: &Path) -> String {
    format!("path under {}", Value::from(folder.to_string_lossy()))
}

#[derive(Serialize, Deserialize)]
struct Place {
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Addition {
    path: PathBuf,
    text: String,
}

async fn plan_report(request: Request<Place>) -> Result<Value, HandlerError> {
    let task = request.task();
    let mut text = String::new();
    let names: Vec<String> = task.call("tools", "files.list", &request.args).await?;
    for name in names {
        let file = Place { path: request.args.path.join(&name) };
        let one_read = task.grant("worker").once("tools", "files.read", &file)?;
        let words: usize = task.call("worker", "work.count", &file).delegate(one_read).await?;
        text += &format!("{name}: {words} words\n");
    }
    let report = Addition { path: request.args.path.join("report.txt"), text };
    Ok(task.call("tools", "files.append", &report).key("report").await?)
}

async fn count_words(request: Request<Place>) -> Result<usize, HandlerError> {
    let text: String = request.task().call("tools", "files.read", &request.args).await?;
    Ok(text.split_whitespace().count())
}

async fn list(request: Request<Place>) -> Result<Vec<String>, HandlerError> {
    let path = request.checked_path(&request.args.path)?;
    let (folder, below) = path.parts();
    let names = folder.read_dir(below)?.map(|file| Ok(file?.file_name().to_string_lossy().into()));
    let mut names = names.collect::<io::Result<Vec<String>>>()?;
    names.sort_unstable();
    Ok(names)
}

async fn read(request: Request<Place>) -> Result<String, HandlerError> {
    Ok(request.checked_path(&request.args.path)?.read_to_string()?)
}

async fn append(request: Request<Addition>) -> Result<Value, HandlerError> {
    let path = request.checked_path(&request.args.path)?;
    let text = match path.read_to_string() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text?,
    } + &request.args.text;
    path.write(&text)?;
    Ok(json!({ "lines": text.lines().count() }))
}
