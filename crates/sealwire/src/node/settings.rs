//! Changing a running node's trust and peers. Each change is kept in `sealwire.toml`, and each change
//! of trust is logged.

use sealwire_proto::{Identity, Pattern};

use super::Node;
use crate::engine::{Command, Query, Settings};
use crate::model::config::LoggedTrust;
use crate::model::runtime::blocking;
use crate::{Config, Directory, Error, Result, ToPeer};

impl Node {
    /// Trusts `root` to grant what `pattern` covers, from now on.
    pub async fn trust(&self, root: impl ToPeer, pattern: &str) -> Result<()> {
        let trusted = (self.resolve(root)?.identity(), pattern.trim().parse()?);
        self.configure(move |config| {
            config.trust.push(trusted);
            Ok(())
        })
        .await
    }

    /// Stops trusting `root` for one pattern, or for all. What runs on its authority is cancelled.
    pub async fn distrust(&self, root: impl ToPeer, pattern: Option<&str>) -> Result<()> {
        let root = self.resolve(root)?.identity();
        let pattern: Option<Pattern> = pattern.map(|pattern| pattern.trim().parse()).transpose()?;
        self.move_trust(root, Vec::from_iter(pattern), None).await
    }

    /// Takes `patterns` from `root`, or with none all that it has, and gives them to `heir`.
    pub(crate) async fn move_trust(
        &self,
        root: Identity,
        patterns: Vec<Pattern>,
        heir: Option<Identity>,
    ) -> Result<()> {
        let builder = self.core.builder.clone();
        let in_members: Vec<(Identity, Pattern)> = self.queue().query(Query::RootsInCode).await?;
        let change = move |config: &mut Config| {
            let is_meant = |(of, pattern): &(Identity, Pattern)| {
                *of == root && (patterns.is_empty() || patterns.contains(pattern))
            };
            let in_code = builder.overlay(Config { trust: Vec::new(), ..config.clone() })?.trust;
            if in_code.iter().chain(&in_members).any(is_meant) {
                return Err(Error::Invalid(format!(
                    "{root} is trusted by this program's own code, and would be again at its next start; \
                     change the code, or revoke the identity"
                )));
            }
            let gone = config.trust.extract_if(.., |trusted| is_meant(trusted));
            let gone: Vec<_> = gone.map(|(_, pattern)| pattern).collect();
            if gone.is_empty() || !patterns.iter().all(|pattern| gone.contains(pattern)) {
                let why = format!("{root} is not trusted for that; see `sealwire trust list`");
                return Err(Error::Invalid(why));
            }
            if let Some(heir) = heir {
                config.trust.extend(gone.into_iter().map(|pattern| (heir, pattern)));
            }
            Ok(())
        };
        self.configure(change).await
    }

    /// Each root that is trusted now, with a pattern that it may grant.
    pub async fn roots(&self) -> Result<Vec<(Identity, Pattern)>> {
        self.queue().query(Query::Roots).await
    }

    /// Gives a peer a name, from now on.
    pub async fn add_peer(&self, name: &str, peer: impl ToPeer) -> Result<()> {
        let name = name.to_owned();
        let peer = self.resolve(peer)?;
        self.configure(move |config| Ok(config.peers.insert(&name, peer)?)).await
    }

    /// Reads `sealwire.toml` again. Only the addresses to listen on and the witnesses need a restart.
    pub async fn reload(&self) -> Result<()> {
        let mut file = self.core.file.lock().await;
        let mut read = match self.core.builder.directory.clone() {
            Some(directory) => blocking(move || directory.config()).await?,
            None => file.clone(),
        };
        let logged = self.logged_trust().await?;
        let as_of = read.trust_as_of;
        logged.correct_and_warn(&mut read);
        self.apply(&mut file, read, logged, Vec::new()).await?;
        if file.trust_as_of != as_of {
            self.correct_file().await?;
        }
        Ok(())
    }

    /// Changes the settings in one step, so that a root can be replaced with no moment in between.
    pub async fn configure(
        &self,
        change: impl FnOnce(&mut Config) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut file = self.core.file.lock().await;
        let logged = self.logged_trust().await?;
        let directory = self.core.builder.directory.clone();
        let mut changed = file.clone();
        let is_pooled = file.pool || self.core.builder.options.pool;
        let (changed, before, logged) = blocking(move || {
            let mut before = Config::default();
            let applied = directory.as_ref().filter(|_| is_pooled).map(Directory::applied_roots);
            let applied = applied.transpose()?;
            let change = |config: &mut Config| {
                logged.correct_and_warn(config);
                // It takes in what other replicas have changed since this file was last applied.
                if let Some(applied) = &applied {
                    config.trust.retain(|it| !applied.contains(it) || logged.listed.contains(it));
                    let is_new = |it: &&_| !applied.contains(it) && !config.trust.contains(it);
                    let new = Vec::from_iter(logged.listed.iter().filter(is_new).cloned());
                    config.trust.extend(new);
                }
                before = config.clone();
                change(config)
            };
            match directory {
                Some(directory) => {
                    directory.require_config(&logged.listed)?;
                    changed = directory.configure(change)?;
                }
                None => change(&mut changed)?,
            }
            changed.withheld = before.withheld;
            Ok((changed, before.trust, logged))
        })
        .await?;
        let as_of = changed.trust_as_of;
        self.apply(&mut file, changed, logged, before).await?;
        if file.trust_as_of != as_of {
            self.correct_file().await?;
        }
        Ok(())
    }

    /// Replaces `file` by `new`, and logs it. `before` is whom it trusted before a command changed it.
    async fn apply(
        &self,
        file: &mut Config,
        new: Config,
        logged: LoggedTrust,
        before: Vec<(Identity, Pattern)>,
    ) -> Result<()> {
        let builder = self.core.builder.clone();
        let mut config = builder.overlay(new.clone())?;
        if (new.max_log_size, &new.archive_to) != (file.max_log_size, &file.archive_to) {
            builder.check_size_limit(&config)?;
        }
        if !builder.options.serves() {
            // The program that serves from this log may name roots in its code, and they must stay.
            let from_files = [&logged.listed[..], &file.trust, &before].concat();
            config.trust.extend(logged.roots.iter().filter(|it| !from_files.contains(it)).cloned());
        }
        let listed = new.clone();
        let listing = blocking(move || builder.listing(&listed, &logged, before)).await?;
        *file = new;
        *self.issuer().aliases().write() = config.peers.clone();
        let settings = Settings::new(&config, Some(listing));
        let logged: LoggedTrust = self.queue().command(Command::Configure(settings)).await?;
        logged.correct(file);
        match self.core.builder.directory.clone() {
            Some(directory) => blocking(move || directory.note_applied_roots(&logged.listed)).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn logged_trust(&self) -> Result<LoggedTrust> {
        self.queue().query(Query::Trust).await
    }

    /// A crash before this is harmless: the file lacks what was removed, and is marked at next use.
    async fn correct_file(&self) -> Result<()> {
        let Some(directory) = self.core.builder.directory.clone() else { return Ok(()) };
        let logged = self.logged_trust().await?;
        blocking(move || {
            directory.correct_config(&logged);
            Ok(())
        })
        .await
    }

    /// Runs for as long as the node does. The member that changed the settings has logged them.
    pub(super) async fn keep_reading_settings(self) {
        let Some(directory) = self.core.builder.directory.clone() else { return };
        while self.queue().is_open() {
            self.core.configured.notified().await;
            let mut file = self.core.file.lock().await;
            let directory = directory.clone();
            let read = async {
                let mut read = blocking(move || directory.config()).await?;
                self.logged_trust().await?.correct(&mut read);
                *self.issuer().aliases().write() = self.core.builder.overlay(read.clone())?.peers;
                Ok::<_, Error>(read)
            };
            match read.await {
                Ok(read) => *file = read,
                Err(_) if !self.queue().is_open() => {}
                Err(error) => tracing::warn!(%error, "the changed settings could not be read"),
            }
        }
    }

    /// What `sealwire.toml` says, or would for a node in memory.
    pub(crate) async fn file(&self) -> Config {
        self.core.file.lock().await.clone()
    }
}
