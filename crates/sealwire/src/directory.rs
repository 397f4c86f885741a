//! A node's directory: its key, its settings and its log, all private to their owner.

mod applied;
pub(crate) mod archives;
pub(crate) mod birth;
pub(crate) mod ext;
mod git;
pub(crate) mod kept;
mod location;
pub(crate) mod lock;
pub(crate) mod roll;
pub(crate) mod socket;
pub(crate) mod stamp;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use sealwire_log::{Log, Storage};
use sealwire_os::files::{create_private_directory, private_options, sync_directory};
use sealwire_os::lock::Lock;
use sealwire_os::spares;
use sealwire_proto::Keypair;
use sealwire_proto::internal::HeadExt;

use crate::model::clock::Clock;
use crate::model::config::LoggedTrust;
use crate::{Config, Error, PostgresUrl, Result};
use birth::begin_log;

const KEY: &str = "key.pem";
const CONFIG: &str = "sealwire.toml";

/// Reading settings and issuing grants need only this, and work whether or not the node is running.
#[derive(Clone, Debug)]
pub struct Directory {
    path: PathBuf,
    /// A key that is kept elsewhere.
    pub(crate) given_key: Option<Keypair>,
    pub(crate) given_postgres: Option<PostgresUrl>,
    /// The socket of the member whose handler runs this command.
    pub(crate) given_socket: Option<String>,
}

/// Reads an unencrypted Ed25519 key, as `openssl genpkey -algorithm ed25519` or
/// `ssh-keygen -t ed25519` writes it.
pub fn parse_key(text: &str) -> Result<Keypair> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::Invalid(format!(
            "the key is not an unencrypted Ed25519 private key in PKCS #8 or OpenSSH form ({why}); \
             make one with `openssl genpkey -algorithm ed25519`"
        ))
    };
    // Secret stores and editors indent it, pad it, or write its line ends as `\n` or as spaces.
    let text = text.replace("\\n", "\n");
    let block = text.split_once("-----BEGIN ").and_then(|(_, rest)| rest.split_once("-----"));
    let (label, rest) = match block {
        Some(("ENCRYPTED PRIVATE KEY", _)) => return Err(unfit(&"it has a passphrase")),
        Some(("PUBLIC KEY", _)) => return Err(unfit(&"it is a public key")),
        Some(block) => block,
        None if text.starts_with("ssh-") => return Err(unfit(&"it is a public key")),
        None => return Err(unfit(&"it has no BEGIN line")),
    };
    let (body, _) = rest.split_once("-----END").ok_or_else(|| unfit(&"it has no END line"))?;
    let body = body.split_whitespace().collect::<Vec<_>>().join("\n");
    let pem = format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----");
    if label != "OPENSSH PRIVATE KEY" {
        let key = SigningKey::from_pkcs8_pem(&pem).map_err(|error| unfit(&error))?;
        return Ok(Keypair::from_seed(key.as_bytes()));
    }
    let key = ssh_key::PrivateKey::from_openssh(&pem).map_err(|error| unfit(&error))?;
    match key.key_data().ed25519() {
        Some(pair) => Ok(Keypair::from_seed(&pair.private.to_bytes())),
        None if key.is_encrypted() => Err(unfit(&"it has a passphrase")),
        None => Err(unfit(&format_args!("it is {}", key.algorithm()))),
    }
}

impl Directory {
    /// Touches nothing yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), given_key: None, given_postgres: None, given_socket: None }
    }

    /// Uses a key from elsewhere, such as a secret store, and writes none.
    pub fn with_key(self, key: Keypair) -> Self {
        Self { given_key: Some(key), ..self }
    }

    /// As it was given, so it may be relative.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the log lies, unless it is in PostgreSQL.
    pub fn log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    /// Whether a key is kept here.
    pub fn has_key(&self) -> bool {
        self.path.join(KEY).exists()
    }

    /// Makes a key together with its log, unless there is a key already or one was given. Returns
    /// the key.
    pub fn init(&self) -> Result<Keypair> {
        if self.given_key.is_none() {
            return self.make_key(None);
        }
        self.prepare()?;
        self.key()
    }

    /// The log is made in `chosen`, or else where the settings say.
    pub(crate) fn make_key(&self, chosen: Option<&Storage>) -> Result<Keypair> {
        let _lock = self.lock()?;
        if self.has_key() {
            return self.key();
        }
        self.keep_out_of_git()?;
        // The key gets its name last, so a crash cannot leave a key that seems to have lost its log.
        let unborn = format!("{KEY}.new");
        if !self.path.join(&unborn).exists() {
            if Log::exists(chosen.unwrap_or(&self.files())) {
                return Err(Error::Invalid(format!(
                    "{} has a log but no {KEY}; put its key back, or give it with `--key-file`",
                    self.path.display()
                )));
            }
            self.write_key(&unborn, rand::random())?;
        }
        let key = self.read_key(&unborn)?;
        let storage = match chosen {
            Some(storage) => storage.clone(),
            None => self.storage_of(Some(key.identity()))?,
        };
        // An index would start threads, after which this process could not fork.
        let (mut log, ledger) = Log::open(storage.without_index())?;
        let ledger = match ledger {
            Some(ledger) => ledger,
            None => begin_log(&mut log, key.identity(), true, Clock::system().now())?,
        };
        let root = log.root(ledger.size()).map_err(sealwire_log::LogError::from)?;
        log.keep_head(&crate::Head::sign(&key, ledger.log(), ledger.size(), root))?;
        if chosen.is_none()
            && let Some(stamp) = self.stamp_if_in_files()?
        {
            stamp.renew(&log)?;
        }
        log.close(&ledger)?;
        self.rename(&unborn, KEY)?;
        Ok(key)
    }

    /// The key that was given, or the one that is kept here. If there are both, they must agree.
    pub fn key(&self) -> Result<Keypair> {
        let kept = self.has_key().then(|| self.read_key(KEY)).transpose()?;
        let path = self.path.display();
        match (kept, &self.given_key) {
            (Some(kept), Some(given)) if kept.identity() != given.identity() => {
                Err(Error::Invalid(format!(
                    "{path} belongs to {}, and the key that was given to {}; use another directory, \
                     or give no key",
                    kept.identity(),
                    given.identity()
                )))
            }
            (Some(kept), _) => {
                self.try_to_keep_out_of_git();
                Ok(kept)
            }
            (None, Some(given)) => Ok(given.clone()),
            (None, None) if self.log_path().exists() => Err(Error::Invalid(format!(
                "{path} has a log but no {KEY}; give its key with `--key-file` or SEALWIRE_KEY"
            ))),
            (None, None) => Err(Error::Invalid(format!(
                "{path} has no key; make one with `sealwire -d {path} init`"
            ))),
        }
    }

    fn read_key(&self, name: &str) -> Result<Keypair> {
        let path = self.path.join(name);
        let pem =
            fs::read_to_string(&path).map_err(Error::io(format!("read {}", path.display())))?;
        parse_key(&pem).map_err(|error| Error::Invalid(format!("{}: {error}", path.display())))
    }

    /// The defaults, if there is no `sealwire.toml`.
    pub fn config(&self) -> Result<Config> {
        self.read_config().map(|(config, _)| config)
    }

    fn read_config(&self) -> Result<(Config, String)> {
        let path = self.path.join(CONFIG);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(Error::io(format!("read {}", path.display())))?,
        };
        let config =
            text.parse().map_err(|error| Error::Invalid(format!("{}: {error}", path.display())))?;
        Ok((config, text))
    }

    /// Changes `sealwire.toml`, keeping its comments. A running node reads it again on
    /// [`Node::reload`](crate::Node::reload).
    pub fn configure(&self, change: impl FnOnce(&mut Config) -> Result<()>) -> Result<Config> {
        let _lock = self.lock()?;
        self.require_config(&self.applied_roots()?)?;
        let (config, text) = self.changed_config(change)?;
        self.write_private(CONFIG, text.as_bytes())?;
        Ok(config)
    }

    /// Writes into `sealwire.toml` what the log has taken back. If that fails, the log still wins.
    pub(crate) fn correct_config(&self, logged: &LoggedTrust) {
        // A file that something else manages would stop following it if it were replaced.
        let metadata = self.path.join(CONFIG).symlink_metadata();
        if metadata.is_ok_and(|it| it.is_symlink() || it.permissions().readonly()) {
            return;
        }
        let corrected = self.configure(|config| {
            logged.correct(config);
            Ok(())
        });
        if let Err(error) = corrected {
            tracing::info!(%error, "the settings do not show the last removal of trust");
        }
    }

    /// Trusts `root` in the settings alone, since another node is writing the log.
    pub(crate) fn add_trust_as_standby(
        &self,
        logged: &LoggedTrust,
        root: &str,
        patterns: &[sealwire_proto::Pattern],
    ) -> Result<()> {
        self.configure(|config| {
            logged.correct_and_warn(config);
            let root = config.peers.resolve(root)?.identity();
            config.trust.extend(patterns.iter().map(|pattern| (root, pattern.clone())));
            Ok(())
        })?;
        tracing::warn!("another node is active, so this holds only once this one takes over");
        Ok(())
    }

    fn changed_config(
        &self,
        change: impl FnOnce(&mut Config) -> Result<()>,
    ) -> Result<(Config, String)> {
        let (old, text) = self.read_config()?;
        let mut config = old.clone();
        change(&mut config)?;
        let mut document =
            text.parse().map_err(|error| Error::Invalid(format!("{CONFIG}: {error}")))?;
        config.write_over(&old, &mut document);
        let text = document.to_string();
        Ok((text.parse()?, text))
    }

    /// Copies the settings and the log, which is marked so that it recovers at its first start. The
    /// node may be running. Returns the number of entries.
    pub fn back_up(&self, copy: &Self, with_key: bool) -> Result<u64> {
        let key = with_key.then(|| self.key()).transpose()?;
        self.require_config(&self.applied_roots()?)?;
        // The copy's log is in files, wherever this one's is.
        let (_, config) = match self.read_config()? {
            (Config { postgres: Some(_), .. }, _) => self.changed_config(|config| {
                config.postgres = None;
                Ok(())
            })?,
            unchanged => unchanged,
        };
        let mut files = fs::read_dir(&copy.path).into_iter().flatten().flatten();
        if files.any(|file| file.file_name() != git::GITIGNORE) {
            let path = copy.path.display();
            return Err(Error::Invalid(format!("{path} is not empty; name a new directory")));
        }
        let storage = self.storage()?;
        copy.prepare()?;
        copy.keep_out_of_git()?;
        self.copy_issued(copy)?;
        let entries = storage.backup(copy.log_path())?;
        copy.write_private(CONFIG, config.as_bytes())?;
        copy.note_applied_roots(&self.applied_roots()?)?;
        if let Some(key) = key {
            copy.write_key(KEY, *key.seed())?;
        }
        Ok(entries)
    }

    pub(crate) fn create(&self) -> Result<()> {
        let created = create_private_directory(&self.path);
        created.map_err(Error::io(format!("use {}", self.path.display())))
    }

    /// Creates the directory if need be, and makes concurrent changes wait their turn.
    fn lock(&self) -> Result<Lock> {
        self.prepare()?;
        self.lock_existing()
    }

    fn lock_existing(&self) -> Result<Lock> {
        let locked = spares::with(|| File::open(&self.path)).and_then(Lock::acquire);
        locked.map_err(Error::io(format!("use {}", self.path.display())))
    }

    fn write_key(&self, name: &str, seed: [u8; 32]) -> Result<()> {
        let secret = KeypairBytes { secret_key: seed, public_key: None };
        let pem = secret.to_pkcs8_pem(LineEnding::LF).expect("a key can be encoded");
        self.write_private(name, pem.as_bytes())
    }

    /// A crash leaves the old contents or the new.
    fn write_private(&self, name: &str, contents: &[u8]) -> Result<()> {
        let partial = format!("{name}.partial");
        let write = || {
            let mut options = private_options();
            let mut file =
                options.write(true).create(true).truncate(true).open(self.path.join(&partial))?;
            file.write_all(contents).and_then(|()| file.sync_all())
        };
        let written = self.with_room(contents.len(), write);
        if written.is_err() {
            drop(fs::remove_file(self.path.join(&partial)));
        }
        written.map_err(Error::io(format!("write {}", self.path.join(name).display())))?;
        self.rename(&partial, name)
    }

    /// Runs a small write that can be repeated, with the log's reserves if it needs them. Running
    /// handlers issue grants, and trust must be removable on a full disk.
    fn with_room(&self, bytes: usize, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let is_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        match spares::with(&write) {
            Err(error)
                if is_full(error.kind()) && self.files().draw_on_reserve(bytes as u64, 0) =>
            {
                spares::with(&write)
            }
            written => written,
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let to = self.path.join(to);
        let renamed = fs::rename(self.path.join(from), &to)
            .and_then(|()| spares::with(|| sync_directory(to.parent().unwrap_or(&self.path))));
        renamed.map_err(Error::io(format!("write {}", to.display())))
    }
}
