//! The logs that an `audit` command reads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use sealwire::audit::{self, Collection, Local, Source};
use sealwire::internal::control::remote_log;
use sealwire::log::Filter;
use sealwire::{Aliases, Directory, Position, PostgresUrl};
use tokio::runtime::Handle;

use super::short::ShortIds;
use crate::progress::Bar;
use crate::{Setting, exit, input};

#[derive(clap::Args)]
pub struct Sources {
    /// Each a node's directory, an export, the URL of a collector's database, or a peer to ask: its name,
    /// or ID@HOST:PORT. A peer is asked in the name of the directory that -d names [default: that directory's own log]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// The audit grant under which peers are asked
    #[arg(long, value_name = "FILE")]
    under: Option<PathBuf>,
    #[command(flatten)]
    archives: Archives,
}

#[derive(clap::Args)]
pub struct Archives {
    /// Where `log archive` put old entries, to read those too
    #[arg(long = "archives", value_name = "DIR")]
    directories: Vec<PathBuf>,
}

/// Sources that are ready to be read.
pub struct Opened {
    pub sources: Vec<Arc<dyn Source>>,
    /// See [`audit::names`].
    pub names: Aliases,
    /// Those that gave sources, each with how many.
    pub collections: Vec<(Collection, usize)>,
    pub(super) short_ids: ShortIds,
}

impl Archives {
    pub fn are_given(&self) -> bool {
        !self.directories.is_empty()
    }

    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let files = self.directories.iter().map(Local::archives_in);
        Ok(files.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn prepared(source: Local, archives: &[PathBuf]) -> Arc<dyn Source> {
    let bar = Bar::new(format!("indexing {}", source.name()));
    let source = source.with_archives(archives.into());
    source.with_progress(Arc::new(move |done, total| bar.show(done, total))).shared()
}

impl Sources {
    pub fn open(&self, setting: &Setting) -> Result<Opened> {
        if self.sources.is_empty() {
            let unnamed = |_| exit::usage("name the logs: directories, exports or peers");
            setting.directory().map_err(unnamed)?;
            return Opened::own(setting, &self.archives);
        }
        let archives = self.archives.files()?;
        let known = setting.explainer()?.names;
        let grant = self.under.as_deref().map(input::grant).transpose()?;
        let database = crate::setting::postgres()?;
        let (mut sources, mut collections) = (Vec::new(), Vec::new());
        for text in &self.sources {
            if is_database(text) {
                let collection = Handle::current().block_on(Collection::open(text))?;
                let logs = collection.logs()?;
                collections.push((collection, logs.len()));
                sources.extend(logs.into_iter().map(|log| prepared(log, &archives)));
                continue;
            }
            // A peer's name wins only under a grant, since directories are often named alike.
            let is_local =
                Path::new(text).exists() && !(grant.is_some() && known.resolve(text).is_ok());
            sources.push(
                match is_local || !(text.contains("did:") || known.resolve(text).is_ok()) {
                    true => prepared(open_local(text, database.as_ref(), setting)?, &archives),
                    false => remote_log(&setting.directory()?, text, grant.as_ref())?.shared(),
                },
            );
        }
        Ok(Opened { collections, ..Opened::new(sources, known) })
    }

    /// The words that name the same logs to another command. They hold no password.
    pub fn words(&self) -> Vec<String> {
        let source = |text: &String| match text {
            _ if is_database(text) => without_password(text),
            _ if text.starts_with('-') => format!("./{text}"),
            _ => text.clone(),
        };
        let mut words = Vec::from_iter(self.sources.iter().map(source));
        words.extend(self.under.iter().map(|file| format!("--under={}", file.display())));
        let archives = self.archives.directories.iter();
        words.extend(archives.map(|directory| format!("--archives={}", directory.display())));
        words
    }
}

/// Whatever its scheme, since an error about a path would show its password.
fn is_database(text: &str) -> bool {
    text.contains("://") && !text.starts_with("did:")
}

/// A URL that has been parsed. Its other parameters stay, since they may ask for TLS.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let user = login.split(':').next().filter(|user| !user.is_empty());
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_kept = |pair: &&str| {
        let name = url::form_urlencoded::parse(pair.as_bytes()).next();
        name.is_some_and(|(name, _)| !name.to_lowercase().contains("password"))
    };
    let query = Vec::from_iter(query.split('&').filter(is_kept)).join("&");
    let user = user.map(|user| format!("{user}@")).unwrap_or_default();
    format!("{scheme}://{user}{place}{}{query}", if query.is_empty() { "" } else { "?" })
}

/// A directory with neither key nor log is that of a node which was given both, as this command was.
fn open_local(path: &str, database: Option<&PostgresUrl>, setting: &Setting) -> Result<Local> {
    let directory = Directory::new(path);
    let has_log = directory.log_path().exists() || directory.path().join("journal").exists();
    let is_bare = directory.path().is_dir() && !directory.has_key() && !has_log;
    Ok(match database.filter(|_| is_bare).zip(setting.key()?) {
        Some((url, key)) => {
            Local::in_directory(&directory.with_postgres(url.clone()).with_key(key))?
        }
        None => Local::open_with(path, database)?,
    })
}

impl Opened {
    fn new(sources: Vec<Arc<dyn Source>>, known: Aliases) -> Self {
        Self {
            names: audit::names(&sources, known),
            sources,
            collections: Vec::new(),
            short_ids: ShortIds::default(),
        }
    }

    /// The log of the directory that `-d` names.
    pub fn own(setting: &Setting, archives: &Archives) -> Result<Self> {
        let sources =
            vec![prepared(Local::in_directory(&setting.directory()?)?, &archives.files()?)];
        Ok(Self::new(sources, setting.explainer()?.names))
    }

    /// The log of `node` that has an envelope at `position`, or else its first. `node` is a name, an
    /// identity or its short form, and may be empty if all the logs are one node's.
    pub fn holding(
        &self,
        node: &str,
        position: Position,
        within: &Filter,
    ) -> Result<&Arc<dyn Source>> {
        let owners = BTreeSet::from_iter(self.sources.iter().filter_map(|source| source.owner()));
        let owner = match node.trim() {
            "" if owners.len() > 1 => {
                return Err(exit::usage(format!(
                    "say whose position it is, as in NODE:{position}"
                )));
            }
            "" => owners.first().copied(),
            node => match owners.iter().find(|owner| self.names.name(owner) == node) {
                Some(owner) => Some(*owner),
                None => Some(self.identity(node)?),
            },
        };
        let logs = Vec::from_iter(self.sources.iter().filter(|source| source.owner() == owner));
        let at = within.within(position..Position(position.0.saturating_add(1)));
        let has =
            |log: &&&Arc<dyn Source>| log.rows(&at).is_ok_and(|mut rows| rows.next().is_some());
        let holding = logs.iter().filter(|_| logs.len() > 1).find(has).or(logs.first());
        holding.copied().with_context(|| format!("the log of {node} is not among the sources"))
    }
}
