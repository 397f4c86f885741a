//! TLS to a relay or a proxy, under the system's roots and the node's own.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::model::relay::RelayUrl;
use crate::net::relay::websocket::Transport;
use crate::{Error, Result};

/// Those of `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set, with what went wrong in reading them.
static SYSTEM_ROOTS: LazyLock<(RootCertStore, String)> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    (roots, found.errors.iter().map(|error| format!(" ({error})")).collect())
});

#[derive(Default)]
pub struct Trust {
    own_roots: Mutex<Vec<CertificateDer<'static>>>,
}

/// The text of a PEM file, which an editor may have given a BOM. It blocks.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read(path).map_err(Error::io(format!("read {}", path.display())))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

/// At least one. It blocks.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} holds no certificate in PEM, or a damaged one; one begins with -----BEGIN CERTIFICATE-----",
            path.display()
        ))
    })
}

/// The host as TLS names it.
pub fn server_name(url: &RelayUrl) -> Option<ServerName<'static>> {
    url.host.trim_matches(['[', ']']).to_owned().try_into().ok()
}

impl Trust {
    /// It blocks.
    pub fn add_roots(&self, path: &Path) -> Result<()> {
        let roots = read_certificates(path)?;
        for root in &roots {
            let unfit = |error| Error::Invalid(format!("{}: {error}", path.display()));
            RootCertStore::empty().add(root.clone()).map_err(unfit)?;
        }
        let mut own = self.own_roots.lock();
        own.retain(|known| !roots.contains(known));
        own.extend(roots);
        Ok(())
    }

    /// `transport` as it is, if `url` is plain.
    pub async fn secure(
        &self,
        url: &RelayUrl,
        transport: Box<dyn Transport>,
    ) -> Result<Box<dyn Transport>, String> {
        if !url.is_secure {
            return Ok(transport);
        }
        let name = server_name(url).ok_or("no certificate can have that host's name")?;
        let system = tokio::task::spawn_blocking(|| &*SYSTEM_ROOTS).await;
        let (roots, unread) = system.map_err(|error| error.to_string())?;
        let mut roots = roots.clone();
        roots.add_parsable_certificates(self.own_roots.lock().clone());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        match TlsConnector::from(Arc::new(config)).connect(name, transport).await {
            Ok(secured) => Ok(Box::new(secured)),
            Err(error) => Err(explain(&error, unread)),
        }
    }
}

fn explain(error: &std::io::Error, unread: &str) -> String {
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(CertificateError::UnknownIssuer)) => format!(
            "its certificate is from no root that is trusted here{unread}; name the root's PEM file \
             in SSL_CERT_FILE or `relay_ca`"
        ),
        // webpki's own error is not among rustls's.
        Some(InvalidCertificate(CertificateError::Other(other)))
            if other.to_string().contains("CaUsedAsEndEntity") =>
        {
            "its certificate is a root's; make one with `basicConstraints=CA:FALSE`".into()
        }
        Some(InvalidMessage(_)) => "it does not speak TLS; is its URL one with http://?".into(),
        _ => error.to_string(),
    }
}
