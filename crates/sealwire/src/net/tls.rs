//! TLS 1.3 with mutual raw public keys (RFC 7250): each side proves that it holds its identity's key.

use std::sync::{Arc, OnceLock};

use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::EncodePrivateKey;
use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use sealwire_proto::{Identity, Keypair, Verifier};

const ALPN: &[u8] = b"sealwire/2";
pub const MEMBER_ALPN: &[u8] = b"sealwire-member/2";
/// Agreed only to learn for certain who has not upgraded, and to tell it so.
const OUTDATED_ALPN: &[u8] = b"sealwire/1";

/// The DER of an Ed25519 `SubjectPublicKeyInfo` (RFC 8410), up to the key itself.
const SPKI_PREFIX: [u8; 12] =
    [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

const SUPPORTED: &str = "aws-lc-rs supports TLS 1.3, QUIC and Ed25519";

pub struct Tls {
    provider: Arc<CryptoProvider>,
    key: Arc<CertifiedKey>,
    /// In order of preference.
    pub protocols: Vec<Vec<u8>>,
}

impl Tls {
    pub fn new(key: &Keypair) -> Self {
        let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768, aws_lc_rs::kx_group::X25519];
        let provider = Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() });
        let secret = SigningKey::from_bytes(key.seed()).to_pkcs8_der().expect(SUPPORTED);
        let signer = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(secret.as_bytes()));
        let public = [&SPKI_PREFIX[..], &key.identity().0].concat();
        Self {
            provider,
            key: Arc::new(CertifiedKey::new(vec![public.into()], signer.expect(SUPPORTED))),
            protocols: vec![ALPN.to_vec(), OUTDATED_ALPN.to_vec()],
        }
    }

    /// No resumption on either side: a resumed session skips the verifier, and allows 0-RTT.
    pub fn server(&self) -> Arc<QuicServerConfig> {
        let mut config = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect(SUPPORTED)
            .with_client_cert_verifier(Arc::new(KeyCheck::default()))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        config.alpn_protocols = [&self.protocols[..], &[MEMBER_ALPN.to_vec()]].concat();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Arc::new(config.try_into().expect(SUPPORTED))
    }

    pub fn client(&self, check: Arc<KeyCheck>) -> Arc<QuicClientConfig> {
        let mut config = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect(SUPPORTED)
            .dangerous()
            .with_custom_certificate_verifier(check)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.key.clone(),
            )));
        config.alpn_protocols = self.protocols.clone();
        config.resumption = Resumption::disabled();
        config.enable_sni = false;
        Arc::new(config.try_into().expect(SUPPORTED))
    }
}

pub fn peer_identity(connection: &quinn::Connection) -> Option<Identity> {
    let keys = connection.peer_identity()?.downcast::<Vec<CertificateDer<'_>>>().ok()?;
    identity(keys.first()?).ok()
}

/// Whether the other end is Sealwire 1.
pub fn is_outdated(connection: &quinn::Connection) -> bool {
    speaks(connection, OUTDATED_ALPN)
}

pub fn speaks(connection: &quinn::Connection, protocol: &[u8]) -> bool {
    let data = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    data.is_some_and(|data| data.protocol.as_deref() == Some(protocol))
}

fn identity(spki: &CertificateDer<'_>) -> Result<Identity, Error> {
    let key = spki.strip_prefix(&SPKI_PREFIX).and_then(|key| key.try_into().ok());
    key.map(Identity).ok_or(CertificateError::BadEncoding.into())
}

/// Accepts any client, and only the expected server.
#[derive(Debug, Default)]
pub struct KeyCheck {
    expected: Option<Identity>,
    /// Who answered in its place.
    pub impostor: OnceLock<Identity>,
}

impl KeyCheck {
    pub fn expecting(peer: Identity) -> Arc<Self> {
        Arc::new(Self { expected: Some(peer), impostor: OnceLock::new() })
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! proof_of_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            spki: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let signer = identity(spki)?;
            let signature = signed
                .signature()
                .try_into()
                .ok()
                .filter(|_| signed.scheme == SignatureScheme::ED25519);
            signature
                .filter(|signature| Verifier::default().is_signed(&signer, message, signature))
                .map(|_| HandshakeSignatureValid::assertion())
                .ok_or(CertificateError::BadSignature.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KeyCheck {
    fn verify_server_cert(
        &self,
        spki: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let found = identity(spki)?;
        if self.expected == Some(found) {
            return Ok(ServerCertVerified::assertion());
        }
        self.impostor.get_or_init(|| found);
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    proof_of_key!();
}

impl ClientCertVerifier for KeyCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        spki: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        identity(spki).map(|_| ClientCertVerified::assertion())
    }

    proof_of_key!();
}
