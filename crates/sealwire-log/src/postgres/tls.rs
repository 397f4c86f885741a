//! TLS that always checks the server's chain and name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The files that a URL names. They are read for each connection, so they can be renewed.
#[derive(Clone, Default)]
pub(super) struct Certificates {
    pub roots: Option<PathBuf>,
    pub own: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Certificates {
    pub fn are_named(&self) -> bool {
        self.roots.is_some() || self.own.is_some()
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(path) if path != Path::new("system") => read_chain(path)?,
            _ => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("there is no root certificate to check it by; set `sslrootcert`".into());
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the provider supports them")
            .with_root_certificates(roots);
        let mut config = match self.own.as_ref().zip(self.key.as_ref()) {
            Some((own, key)) => {
                let key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(unreadable(key))?;
                config.with_client_auth_cert(read_chain(own)?, key).map_err(|it| it.to_string())?
            }
            None => config.with_no_client_auth(),
        };
        // The server asks for it with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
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
