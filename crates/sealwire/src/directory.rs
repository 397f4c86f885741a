//! A node's directory: its key, its settings and its log, all private to their owner.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use sealwire_log::{Log, Storage};
use sealwire_proto::{Digest, Keypair};

use sealwire_proto::ParseError;
use uuid::Uuid;

use crate::clock::Clock;
use crate::revocation::standing::rank;
use crate::writer::begin_log;
use crate::{ApprovalRequest, Config, Error, Grant, Issuer, NodeBuilder, Result};
use crate::{Identity, Peer};

const KEY: &str = "key.pem";
const CONFIG: &str = "sealwire.toml";
const APPROVAL_REQUESTS: &str = "approval-requests";
const AUDIENCES: &str = "audiences";
const HOLDERS: &str = "holders";
const TASKS: &str = "tasks";
const STANDING: &str = "standing";

/// Reading settings and issuing grants need only this, and work whether or not the node is running.
#[derive(Clone, Debug)]
pub struct Directory {
    path: PathBuf,
    /// A key that is kept elsewhere.
    pub(crate) given_key: Option<Keypair>,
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
    // Secret stores and editors indent it, pad it or write its line ends as `\n`.
    let text = text.trim_start_matches('\u{feff}').replace("\\n", "\n");
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    let pem = lines.collect::<Vec<_>>().join("\n");
    if !pem.contains("BEGIN OPENSSH") {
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

fn file_of(folder: &str, identity: &Identity) -> String {
    format!("{folder}/{}", identity.to_string().trim_start_matches("did:key:"))
}

impl Directory {
    /// Touches nothing yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), given_key: None }
    }

    /// Uses a key from elsewhere, such as a secret store, and writes none.
    pub fn with_key(self, key: Keypair) -> Self {
        Self { given_key: Some(key), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the log lies.
    pub fn log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn storage(&self) -> Storage {
        Storage::directory(self.log_path())
    }

    /// The node that lives here.
    pub fn node(&self) -> NodeBuilder {
        let mut builder = NodeBuilder::new(Some(self.clone()), self.storage());
        builder.key = self.given_key.clone();
        builder
    }

    /// Whether a key is kept here.
    pub fn has_key(&self) -> bool {
        self.path.join(KEY).exists()
    }

    /// Makes a key together with its log, unless there is a key already or one was given. Returns
    /// the key.
    pub fn init(&self) -> Result<Keypair> {
        if self.given_key.is_some() { self.key() } else { self.make_key(&self.storage()) }
    }

    pub(crate) fn make_key(&self, storage: &Storage) -> Result<Keypair> {
        let _lock = self.lock()?;
        if self.has_key() {
            return self.key();
        }
        // The key gets its name last, so a crash cannot leave a key that seems to have lost its log.
        let unborn = format!("{KEY}.new");
        if !self.path.join(&unborn).exists() {
            if Log::exists(storage) {
                return Err(Error::Invalid(format!(
                    "{} has a log but no {KEY}; put its key back, or give it with `--key-file`",
                    self.path.display()
                )));
            }
            self.write_key(&unborn, rand::random())?;
        }
        let key = self.read_key(&unborn)?;
        let (mut log, ledger) = Log::open(storage.clone())?;
        let begin = || begin_log(&mut log, None, key.identity(), true, Clock::system().now());
        let ledger = ledger.map_or_else(begin, Ok)?;
        let root = log.root(ledger.size()).map_err(sealwire_log::LogError::from)?;
        log.keep_head(&crate::Head::sign(&key, ledger.log(), ledger.size(), root))?;
        log.close(&ledger)?;
        self.rename(&unborn, KEY)?;
        Ok(key)
    }

    /// The key that was given, or the one that is kept here. If there are both, they must agree.
    pub fn key(&self) -> Result<Keypair> {
        let (kept, path) = (self.has_key().then(|| self.read_key(KEY)), self.path.display());
        match (kept.transpose()?, &self.given_key) {
            (Some(kept), Some(given)) if kept.identity() != given.identity() => {
                Err(Error::Invalid(format!(
                    "{path} belongs to {}, and the key that was given to {}; use another directory, \
                     or give no key",
                    kept.identity(),
                    given.identity()
                )))
            }
            (Some(kept), _) => Ok(kept),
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

    pub fn issuer(&self) -> Result<Issuer> {
        Ok(Issuer::new(self.key()?, self.config()?.peers))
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
        let (old, text) = self.read_config()?;
        let mut config = old.clone();
        change(&mut config)?;
        let mut document =
            text.parse().map_err(|error| Error::Invalid(format!("{CONFIG}: {error}")))?;
        config.write_over(&old, &mut document);
        let text = document.to_string();
        let config = text.parse()?;
        self.write_private(CONFIG, text.as_bytes())?;
        Ok(config)
    }

    /// Copies the settings and the log, which is marked so that it recovers at its first start. The
    /// node may be running. Returns the number of entries.
    pub fn back_up(&self, copy: &Self, with_key: bool) -> Result<u64> {
        let (key, (_, config)) = (with_key.then(|| self.key()).transpose()?, self.read_config()?);
        if fs::read_dir(&copy.path).is_ok_and(|mut files| files.next().is_some()) {
            let path = copy.path.display();
            return Err(Error::Invalid(format!("{path} is not empty; name a new directory")));
        }
        let entries = self.storage().backup(copy.log_path())?;
        copy.write_private(CONFIG, config.as_bytes())?;
        key.map(|key| copy.write_key(KEY, *key.seed())).transpose()?;
        Ok(entries)
    }

    /// Keeps the best grant that this identity holds from each root, because receivers ask anybody
    /// who is not a root to show one with a revocation.
    pub fn keep_standing(&self, held: &Grant) -> Result<()> {
        let (root, holder) = (held.chain().root(), held.terms().holder);
        let name = file_of(STANDING, &root);
        let kept = fs::read_to_string(self.path.join(&name)).ok();
        let kept = kept.and_then(|text| text.parse::<Grant>().ok());
        if root == holder || kept.is_some_and(|kept| rank(kept.chain()) >= rank(held.chain())) {
            return Ok(());
        }
        // Without the salts, which would let exact payloads be guessed.
        self.save(&name, &Grant::new(held.chain().clone(), Vec::new())).map(drop)
    }

    /// Keeps what a later revocation must know of grants that were issued outside any log: where they
    /// hold, who has standing authority from them, and which tasks they begin.
    pub fn keep_issued(&self, issuer: &Issuer, grants: &[Grant]) -> Result<()> {
        let own = issuer.identity();
        let others = grants.iter().map(Grant::terms).filter(|terms| terms.holder != own);
        let standing: BTreeSet<_> = others.filter(|t| t.task.is_none()).map(|t| t.holder).collect();
        let tasks = grants.iter().filter(|grant| grant.chain().binds_task());
        let tasks: BTreeSet<_> = tasks.filter_map(|grant| Some(grant.terms().task?.uuid)).collect();
        let known: Vec<Peer> = self.kept(AUDIENCES)?;
        let is_new = |peer: &&Peer| {
            let is_same = |old: &Peer| {
                old == *peer || (old.identity() == peer.identity() && peer.addresses().is_empty())
            };
            !known.iter().any(is_same)
        };
        for peer in issuer.audiences().iter().filter(is_new) {
            self.save(&file_of(AUDIENCES, &peer.identity()), peer)?;
        }
        standing
            .iter()
            .try_for_each(|holder| self.save(&file_of(HOLDERS, holder), holder).map(drop))?;
        tasks.iter().try_for_each(|task| self.save(&format!("{TASKS}/{task}"), task).map(drop))
    }

    pub(crate) fn audiences(&self) -> Result<Vec<Peer>> {
        self.kept(AUDIENCES)
    }

    /// Whose task one of this UUID must be, going by `keep_issued`: `own`, or else any of those that
    /// were given standing authority.
    pub(crate) fn possible_originators(&self, task: Uuid, own: Identity) -> Result<Vec<Identity>> {
        if self.path.join(format!("{TASKS}/{task}")).exists() {
            Ok(vec![own])
        } else {
            self.kept(HOLDERS)
        }
    }

    pub(crate) fn standing(&self) -> Result<Vec<Grant>> {
        self.kept(STANDING)
    }

    fn kept<T: FromStr<Err = ParseError>>(&self, folder: &str) -> Result<Vec<T>> {
        let folder = self.path.join(folder);
        let read = || -> io::Result<Vec<T>> {
            let paths = fs::read_dir(&folder)?.map(|file| Ok(file?.path()));
            let paths = paths.collect::<io::Result<Vec<_>>>()?;
            let whole = paths.iter().filter(|path| path.extension().is_none());
            whole.map(|path| fs::read_to_string(path)?.parse().map_err(io::Error::other)).collect()
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            grants => grants.map_err(Error::io(format!("read {}", folder.display()))),
        }
    }

    /// Keeps an approval request, which holds the call's arguments, where only the owner can read it.
    pub fn keep_approval_request(&self, request: &ApprovalRequest) -> Result<PathBuf> {
        let digest = Digest::of(&[request.to_string().as_bytes()]).to_string();
        self.save(&format!("{APPROVAL_REQUESTS}/{}", &digest[..16]), request)
    }

    pub(crate) fn approval_requests(&self) -> PathBuf {
        self.path.join(APPROVAL_REQUESTS)
    }

    fn save(&self, name: &str, line: &impl std::fmt::Display) -> Result<PathBuf> {
        let (_lock, path) = (self.lock()?, self.path.join(name));
        path.parent().map(|folder| Self::new(folder).create()).transpose()?;
        self.write_private(name, format!("{line}\n").as_bytes()).map(|()| path)
    }

    pub(crate) fn create(&self) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        created.map_err(Error::io(format!("use {}", self.path.display())))
    }

    /// Creates the directory if need be, and makes concurrent changes wait their turn.
    fn lock(&self) -> Result<Lock> {
        self.create()?;
        let locked = File::open(&self.path).and_then(|file| file.lock().map(|()| Lock(file)));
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
            let mut options = File::options();
            let mut file = options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(self.path.join(&partial))?;
            file.write_all(contents).and_then(|()| file.sync_all())
        };
        write().map_err(Error::io(format!("write {}", self.path.join(name).display())))?;
        self.rename(&partial, name)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let to = self.path.join(to);
        let renamed = fs::rename(self.path.join(from), &to)
            .and_then(|()| File::open(to.parent().unwrap_or(&self.path))?.sync_all());
        renamed.map_err(Error::io(format!("write {}", to.display())))
    }
}

/// A locked file. It unlocks explicitly: a child between its fork and its exec shares the
/// descriptor, and would keep the lock past a mere close.
pub(crate) struct Lock(pub File);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
