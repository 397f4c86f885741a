//! TLS that always checks the server's chain.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, InconsistentKeys, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::NamedRoots;

/// The files that a URL names. They are read for each connection, so they can be renewed.
#[derive(Clone)]
pub(super) struct Certificates {
    /// Or the system's, under which the name is always checked.
    pub roots: Option<PathBuf>,
    pub checks_name: bool,
    pub own: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Certificates {
    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13, &TLS12])
            .expect("the provider supports them");
        let config = match &self.roots {
            Some(path) => {
                let algorithms = provider.signature_verification_algorithms;
                let roots = NamedRoots::new(read_chain(path)?, self.checks_name, algorithms);
                config.dangerous().with_custom_certificate_verifier(Arc::new(roots))
            }
            None => config.with_root_certificates(system_roots()?),
        };
        let mut config = match self.own.as_ref().zip(self.key.as_ref()) {
            Some((own, key)) => {
                let own = SingleCertAndKey::from(read_own(own, key, &provider)?);
                config.with_client_cert_resolver(Arc::new(own))
            }
            None => config.with_no_client_auth(),
        };
        // The server asks for it with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

/// What to do about a server's certificate that was refused.
pub(super) fn remedy(error: &std::io::Error) -> Option<&'static str> {
    let rustls::Error::InvalidCertificate(flaw) = error.get_ref()?.downcast_ref()? else {
        return None;
    };
    match flaw {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            Some(
                "connect by a name that it holds, or name its root with `sslrootcert` and set sslmode=verify-ca",
            )
        }
        // The last is what a self-signed certificate, or one of version 1, gives.
        CertificateError::UnknownIssuer
        | CertificateError::BadSignature
        | CertificateError::Other(_) => Some(
            "set `sslrootcert` to a file with the certificate that signed the server's, or with the server's own",
        ),
        _ => None,
    }
}

fn system_roots() -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err("there is no root certificate to check it by; set `sslrootcert`".into());
    }
    Ok(roots)
}

fn read_own(own: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(unreadable(key))?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| error.to_string())?;
    let own = CertifiedKey::new(read_chain(own)?, key);
    // Any other flaw is for the server to judge: rustls reads no certificate of version 1.
    if own.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("`sslkey` is not the key of `sslcert`".into());
    }
    Ok(own)
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(pem::Error::Io).map_err(unreadable(path))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(unreadable(path))?;
    if chain.is_empty() { Err(unreadable(path)(pem::Error::NoItemsFound)) } else { Ok(chain) }
}

fn unreadable(path: &Path) -> impl FnOnce(pem::Error) -> String {
    move |error| format!("cannot read {} as PEM: {error}", path.display())
}
