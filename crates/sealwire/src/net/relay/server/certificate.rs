//! A relay's own TLS, from files that may be renewed while it runs.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use tokio_rustls::TlsAcceptor;

use crate::model::relay::RelayUrl;
use crate::net::relay::client::trust::{read_certificates, read_pem, server_name};
use crate::{Error, Result};

/// Those of the chain and of its key.
type Files = (PathBuf, PathBuf);

pub struct Certificate {
    files: Files,
    current: Mutex<(CertificateDer<'static>, TlsAcceptor)>,
}

impl Certificate {
    /// It blocks.
    pub fn open(files: Files) -> Result<Self> {
        Ok(Self { current: Mutex::new(read(&files)?), files })
    }

    /// If the files are unfit, as halfway through a renewal, the last good ones stay. It blocks.
    pub fn reload(&self) -> Result<()> {
        *self.current.lock() = read(&self.files)?;
        Ok(())
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.lock().1.clone()
    }

    /// Whether it is valid for the host of `url`.
    pub fn names(&self, url: &RelayUrl) -> bool {
        let leaf = self.current.lock().0.clone();
        let both = ParsedCertificate::try_from(&leaf).ok().zip(server_name(url));
        both.is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

fn read((chain_file, key_file): &Files) -> Result<(CertificateDer<'static>, TlsAcceptor)> {
    let chain = read_certificates(chain_file)?;
    let (chain_name, key_name) = (chain_file.display(), key_file.display());
    let key = PrivateKeyDer::from_pem_slice(&read_pem(key_file)?).map_err(|_| {
        Error::Invalid(format!("{key_name} holds no private key in PEM, or an encrypted one"))
    })?;
    let leaf = chain[0].clone();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| {
        Error::Invalid(match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("{key_name} is not the key of the first certificate in {chain_name}")
            }
            error => format!("cannot use {chain_name} with {key_name}: {error}"),
        })
    })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // Nodes do not resume.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok((leaf, Arc::new(config).into()))
}
