//! Checks a server's certificate against the file in `sslrootcert`.
//!
//! The recipes in PostgreSQL's manual make three kinds that libpq takes and the web's rules do not:
//! one that is its own root, one of X.509 version 1, and one whose only name is its common name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct NamedRoots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl NamedRoots {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, store, checks_name, algorithms }
    }

    /// A certificate of version 1 has no extensions, so its issuer's signature is all there is to it.
    fn check_issuer(&self, certificate: &Certificate) -> Result<(), Error> {
        let signed = certificate.tbs_certificate.to_der().map_err(malformed)?;
        let signature = certificate.signature.raw_bytes();
        for root in self.certificates.iter().filter_map(|root| parse(root).ok()) {
            if root.tbs_certificate.subject == certificate.tbs_certificate.issuer
                && may_issue_any(&root)
                && has_signed(&root, self.algorithms.all, &signed, signature)?
            {
                return Ok(());
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    /// Only alternative names are held to a root's constraints.
    fn check_common_name(&self, certificate: &Certificate, host: &str) -> Result<(), Error> {
        let is_constrained = self.store.roots.iter().any(|root| root.name_constraints.is_some());
        let mut attributes =
            certificate.tbs_certificate.subject.0.iter().flat_map(|it| it.0.iter());
        let name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
        match name.and_then(|name| str::from_utf8(name.value.value()).ok()) {
            Some(name) if !is_constrained && covers(name, host) => Ok(()),
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }
}

impl ServerCertVerifier for NamedRoots {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(shown)?;
        if self.certificates.iter().any(|root| root == shown) {
            check_validity(&certificate, now)?;
        } else if certificate.tbs_certificate.version == Version::V1 {
            self.check_issuer(&certificate)?;
            check_validity(&certificate, now)?;
        } else {
            let shown = ParsedCertificate::try_from(shown)?;
            let Self { store, algorithms, .. } = self;
            verify_server_cert_signed_by_trust_anchor(
                &shown,
                store,
                intermediates,
                now,
                algorithms.all,
            )?;
        }
        if self.checks_name {
            match certificate.tbs_certificate.get::<SubjectAltName>().map_err(malformed)? {
                Some(_) => verify_server_name(&ParsedCertificate::try_from(shown)?, host)?,
                None => self.check_common_name(&certificate, &host.to_str())?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = scheme.map(|(_, algorithms)| *algorithms).unwrap_or_default();
        if !has_signed(&parse(shown)?, algorithms, message, signed.signature())? {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(&parse(shown)?)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn malformed<E>(_: E) -> Error {
    CertificateError::BadEncoding.into()
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(malformed)
}

fn public_key(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(certificate.tbs_certificate.subject_public_key_info.to_der().map_err(malformed)?.into())
}

fn has_signed(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> Result<bool, Error> {
    let key = public_key(signer)?;
    let key = RawPublicKeyEntity::try_from(&key).map_err(malformed)?;
    Ok(algorithms.iter().any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

fn may_issue_any(root: &Certificate) -> bool {
    let fields = &root.tbs_certificate;
    let is_authority = match fields.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        Ok(None) => true,
        Err(_) => false,
    };
    is_authority && matches!(fields.get::<NameConstraints>(), Ok(None))
}

fn check_validity(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// A leading `*.` stands for one label.
fn covers(name: &str, host: &str) -> bool {
    match name.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (_, rest))) => domain.eq_ignore_ascii_case(rest),
        None => name.eq_ignore_ascii_case(host),
    }
}
