//! What a gateway keeps beside its own log, and how erasure, retention and backup reach it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealwire::{Config, Digest, Directory, Keypair, Result};
use sealwire_os::files::{create_private_directory, private_options};

use crate::files::{self, failed};
use crate::{Files, jwt, secrets};

const HOST: &str = "mcp/host";
/// What the gateway and its servers write to their standard error. Servers log their calls there.
const STDERR: &str = "mcp/stderr";
const STDERR_BYTES_MAX: u64 = 8 << 20;
/// An empty file that is as old as the oldest line of that.
const STDERR_SINCE: &str = "mcp/stderr.since";
/// In a backup, the file that `jwt.keys` names.
const JWT_KEYS: &str = "mcp/jwt-keys.json";
/// In a backup without keys, the host's, under the gateway's.
const SEALED_KEY: &str = "key.sealed";

impl Files {
    /// The directory of the host on this machine, once it has a log.
    pub fn host_with_log(&self, gateway: &Directory) -> Result<Option<Directory>> {
        let has_log = self.directory().join(HOST).join("log").exists();
        has_log.then(|| self.host(gateway)).transpose()
    }

    /// The directory of the host on this machine, with the [`log_limits`] of the gateway's.
    pub fn host(&self, gateway: &Directory) -> Result<Directory> {
        let mut host = Directory::new(self.directory().join(HOST));
        if let Some(sealed) =
            fs::read(host.path().join(SEALED_KEY)).ok().filter(|_| !host.has_key())
            && let (Ok(sealed), Ok(key)) = (sealed.try_into(), gateway.key())
        {
            host = host.with_key(Keypair::from_seed(&seal(&sealed, &key)));
        }
        let wanted = gateway.config()?;
        if log_limits(&host.config()?) != log_limits(&wanted) {
            host.configure(|config| {
                (config.retention, config.max_log_size, config.archive_to) = log_limits(&wanted);
                Ok(())
            })?;
        }
        Ok(host)
    }

    /// Masks the keys that a backup holds, since a server can come upon one. Its host must have begun.
    pub fn mask_keys(&self, gateway: &Directory) -> Result<()> {
        secrets::add_key(&gateway.key()?);
        if let Some(host) = self.host_with_log(gateway)? {
            host.key().iter().for_each(secrets::add_key);
        }
        Ok(())
    }

    /// Its lines do not say whose they are, so any erasure takes them all.
    pub fn erase_stderr(&self) -> Result<()> {
        let path = self.directory().join(STDERR);
        let erase = || {
            let file = File::options().write(true).open(&path)?;
            file.set_len(0).and_then(|()| file.sync_all())?;
            let mut since = private_options();
            since.write(true).create(true).truncate(true).open(self.directory().join(STDERR_SINCE))
        };
        match erase() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(failed("erase", &path)(error))
            }
            _ => Ok(()),
        }
    }

    /// Erases the standard error if it is too large, or any of it may be older than `retention`.
    pub fn expire_stderr(&self, retention: Option<Duration>) -> Result<()> {
        let since = fs::metadata(self.directory().join(STDERR_SINCE)).and_then(|it| it.modified());
        let age = since.map_or(Duration::MAX, |since| since.elapsed().unwrap_or_default());
        let size = fs::metadata(self.directory().join(STDERR)).map_or(0, |file| file.len());
        match size > STDERR_BYTES_MAX || retention.is_some_and(|retention| age >= retention) {
            true => self.erase_stderr(),
            false => Ok(()),
        }
    }

    /// Adds to a backup of `gateway` all that makes it a gateway. Tokens go only `with_key`.
    pub fn back_up(&self, gateway: &Directory, to: &Path, with_key: bool) -> Result<()> {
        let _turn = self.exclusively()?;
        let config = self.config()?;
        let mut settings: toml_edit::DocumentMut =
            files::read(self.config_path())?.parse().map_err(crate::invalid)?;
        let folder = self.private("")?;
        for path in fs::read_dir(&folder).map_err(failed("read", &folder))?.flatten() {
            let name = path.file_name().to_string_lossy().into_owned();
            let is_passing = ["host", "gateway.lock", "edit.lock"].contains(&&*name)
                || name.starts_with("stderr");
            // Folders hold what signs in to servers.
            if !is_passing && (with_key || path.path().is_file()) {
                copy_all(&path.path(), &to.join("mcp").join(name))?;
            }
        }
        // The copy must stand alone, so the files that the settings name come into it. They come
        // last, and replace those that an earlier restore left.
        let lock = self.lock_path(&config);
        settings.remove("lock");
        if lock.exists() {
            copy(&lock, &to.join("mcp.lock"))?;
        }
        for (name, server) in &config.servers {
            let Some(grant) = &server.grant else { continue };
            let own = format!("mcp/{name}.grant");
            copy(&self.directory().join(grant), &to.join(&own))?;
            settings["servers"][name]["grant"] = toml_edit::value(own);
        }
        if let Some(keys) = config.jwt.as_ref().and_then(jwt::Settings::keys_file) {
            copy(&self.directory().join(keys), &to.join(JWT_KEYS))?;
            settings["jwt"]["keys"] = toml_edit::value(JWT_KEYS);
        }
        if let Some(host) = self.host_with_log(gateway)? {
            let copy = Directory::new(to.join(HOST));
            host.back_up(&copy, with_key)?;
            if let (false, Ok(own), Ok(key)) = (with_key, host.key(), gateway.key()) {
                write(&copy.path().join(SEALED_KEY), &seal(own.seed(), &key))?;
            }
        }
        // Last, so that a copy that was cut short does not pass for a gateway.
        write(&to.join("mcp.toml"), settings.to_string().as_bytes())
    }
}

/// The settings that say how much of a log is kept.
pub fn log_limits(config: &Config) -> (Option<Duration>, Option<u64>, Option<PathBuf>) {
    (config.retention, config.max_log_size, config.archive_to.clone())
}

/// Its own inverse. A directory has one host, so the pad covers only one seed.
fn seal(seed: &[u8; 32], gateway: &Keypair) -> [u8; 32] {
    let pad = Digest::of(&[b"sealwire mcp host key\0", gateway.seed()]);
    std::array::from_fn(|index| seed[index] ^ pad.0[index])
}

/// Leaves out sockets.
fn copy_all(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return copy(from, to);
    }
    if !from.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(from).map_err(failed("read", from))? {
        let name = entry.map_err(failed("read", from))?.file_name();
        copy_all(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    write(to, &fs::read(from).map_err(failed("read", from))?)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        create_private_directory(folder)?;
        let mut file = private_options().write(true).create(true).truncate(true).open(path)?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
        sealwire_os::files::sync_directory(folder)
    };
    write().map_err(failed("write", path))
}
