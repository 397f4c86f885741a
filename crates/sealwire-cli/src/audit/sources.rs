//! The logs that an `audit` command reads.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use sealwire::audit::{Collection, Local, Source};
use sealwire::{Aliases, Directory, Identity, PostgresUrl};
use tokio::runtime::Handle;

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
    /// The directory's names for its peers, and then each source's for its owner.
    pub names: Aliases,
}

impl Archives {
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for directory in &self.directories {
            let paths =
                std::fs::read_dir(directory).and_then(|all| all.map(|it| Ok(it?.path())).collect());
            let paths: Vec<PathBuf> =
                paths.with_context(|| format!("cannot read {}", directory.display()))?;
            files.extend(
                paths.into_iter().filter(|path| path.extension().is_some_and(|it| it == "archive")),
            );
        }
        Ok(files)
    }
}

impl Sources {
    pub fn open(&self, setting: &Setting) -> Result<Opened> {
        let archives = self.archives.files()?;
        let known = setting.explainer()?.names;
        let grant = self.under.as_deref().map(input::grant).transpose()?;
        let database = crate::setting::postgres()?;
        let indexed = |source: Local| {
            let bar = Bar::new(format!("indexing {}", source.name()));
            let source = source.with_archives(archives.clone());
            source.with_progress(Arc::new(move |done, total| bar.show(done, total))).shared()
        };
        let mut opened = Opened { sources: Vec::new(), names: known.clone() };
        for text in &self.sources {
            // Whatever its scheme, since an error about a path would show its password.
            if text.contains("://") {
                for log in Handle::current().block_on(Collection::open(text))?.logs()? {
                    opened.name(Path::new(&log.name()), log.owner());
                    opened.sources.push(indexed(log));
                }
                continue;
            }
            // A peer's name wins only under a grant, since directories are often named alike.
            let is_local =
                Path::new(text).exists() && !(grant.is_some() && known.resolve(text).is_ok());
            let source = match is_local || !(text.contains("did:") || known.resolve(text).is_ok()) {
                true => indexed(open_local(text, database.as_ref(), setting)?),
                false => sealwire::internal::control::remote_log(
                    &setting.directory()?,
                    text,
                    grant.as_ref(),
                )?
                .shared(),
            };
            opened.name(Path::new(text), source.owner());
            opened.sources.push(source);
        }
        if self.sources.is_empty() {
            let unnamed = |_| exit::usage("name the logs: directories, exports or peers");
            let directory = setting.directory().map_err(unnamed)?;
            opened.sources.push(indexed(Local::in_directory(&directory)?));
            opened.name(directory.path(), opened.sources[0].owner());
        }
        Ok(opened)
    }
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
    fn name(&mut self, path: &Path, owner: Option<Identity>) {
        let (Some(name), Some(owner)) = (path.file_stem().and_then(|it| it.to_str()), owner) else {
            return;
        };
        let is_named = self.names.iter().any(|(_, peer)| peer.identity() == owner);
        if !is_named && self.names.resolve(name).is_err() {
            // A file's name need not be fit for a peer.
            self.names.insert(name, owner.into()).ok();
        }
    }
}
