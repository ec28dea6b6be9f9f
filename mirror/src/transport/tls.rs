//! Checks as much of a server's certificate as the URL's `sslmode` asks, by libpq's rules.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
};
use upfuse_storage::{Error, ErrorKind, Result};

use super::certificate::{Certificate, verifies};
use crate::source::{Endpoint, TlsMode};

pub(super) fn client_config(endpoint: &Endpoint) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "the other provider needs a large C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier {
        authorities: match endpoint.tls >= TlsMode::VerifyCa {
            true => Some(Authorities::read(endpoint)?),
            false => None,
        },
        checks_name: endpoint.tls == TlsMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let identity = read_identity(endpoint, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    })
}

/// What to change in the URL, if the error is about either side's certificate.
pub(super) fn advice(error: &rustls::Error) -> Option<&'static str> {
    use AlertDescription as Alert;
    use CertificateError as Flaw;
    Some(match error {
        rustls::Error::InvalidCertificate(
            Flaw::NotValidForName | Flaw::NotValidForNameContext { .. },
        ) => {
            "Use the host that the certificate names, or add sslmode=verify-ca and \
             sslrootcert=FILE to the source's URL to accept any name"
        }
        rustls::Error::InvalidCertificate(_) => {
            "Add sslrootcert=FILE to the source's URL, with the certificate of the authority that \
             signed the server's. With sslmode=require instead, it encrypts and checks nobody"
        }
        rustls::Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate,
        ) => {
            "Add sslcert=FILE&sslkey=FILE to the source's URL, with a certificate that the server trusts"
        }
        _ => return None,
    })
}

fn read_certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|error| unreadable(path, error))
}

/// The parser's own words may quote a line of a private key.
fn unreadable(path: &str, error: pem::Error) -> Error {
    invalid(match error {
        pem::Error::Io(error) => format!("cannot read {path}: {error}"),
        pem::Error::NoItemsFound => {
            format!("{path} holds no private key without a passphrase: name one with sslkey=FILE")
        }
        _ => format!("cannot read {path}: it is no PEM file, or has a passphrase"),
    })
}

/// The client's certificate and its key.
fn read_identity(endpoint: &Endpoint, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let Some(path) = &endpoint.client_certificate else {
        return Ok(None);
    };
    let (chain, key_path) = (
        read_certificates(path)?,
        endpoint.client_key.as_ref().unwrap_or(path),
    );
    let key =
        PrivateKeyDer::from_pem_file(key_path).map_err(|error| unreadable(key_path, error))?;
    require_private(key_path)?;
    let key = provider.key_provider.load_private_key(key);
    let key = key.map_err(|error| invalid(format!("cannot use the key in {key_path}: {error}")))?;
    let own = chain.first().and_then(|first| Certificate::parse(first));
    let own = own.ok_or_else(|| invalid(format!("{path} holds no certificate")))?;
    if (key.public_key()).is_some_and(|public| public.as_ref() != own.public_key.whole) {
        let message = format!("the key in {key_path} is not that of the certificate in {path}");
        return Err(invalid(message));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// A group may read a key of root's.
#[cfg(unix)]
fn require_private(path: &str) -> Result<()> {
    use std::os::unix::fs::MetadataExt;
    let is_open =
        |file: std::fs::Metadata| file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0;
    match std::fs::metadata(path).is_ok_and(is_open) {
        true => Err(invalid(format!(
            "others may read the private key {path}: run chmod 600 on it"
        ))),
        false => Ok(()),
    }
}

#[cfg(not(unix))]
fn require_private(_path: &str) -> Result<()> {
    Ok(())
}

#[derive(Debug)]
struct Authorities {
    store: RootCertStore,
    /// Those that the user named. Empty for the system's, which get none of OpenSSL's leniency.
    named: Vec<CertificateDer<'static>>,
}

impl Authorities {
    fn read(endpoint: &Endpoint) -> Result<Self> {
        let (mut store, mut named) = (RootCertStore::empty(), Vec::new());
        store.add_parsable_certificates(match &endpoint.authorities {
            Some(path) => {
                named = read_certificates(path)?;
                named.clone()
            }
            None => rustls_native_certs::load_native_certs().certs,
        });
        if store.is_empty() {
            let place = endpoint.authorities.as_deref().unwrap_or("this system");
            return Err(invalid(format!(
                "{place} has no certificate to trust: name a PEM file with sslrootcert=FILE in the \
                 source's URL"
            )));
        }
        Ok(Self { store, named })
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate, as `require` does in both servers' own clients.
    authorities: Option<Authorities>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(Authorities { store, named }) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let (certificate, all) = (parse(der)?, self.algorithms.all);
        let mut issuers = store.roots.iter().filter(|root| {
            root.subject.as_ref() == certificate.issuer && root.name_constraints.is_none()
        });
        if named.contains(der) {
            certificate.check_validity(now)?;
        } else if !certificate.is_version_1 {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, all)?;
        } else if !named.is_empty()
            && issuers.any(|root| certificate.is_signed_by(&root.subject_public_key_info, all))
        {
            certificate.check_validity(now)?;
        } else {
            return Err(CertificateError::UnknownIssuer.into());
        }
        // Constraints on names are only applied to the alternative ones.
        let takes_common_name = !named.is_empty()
            && store
                .roots
                .iter()
                .all(|root| root.name_constraints.is_none());
        if self.checks_name && !(takes_common_name && certificate.has_common_name(&name.to_str())) {
            let parsed = ParsedCertificate::try_from(der);
            verify_server_name(
                &parsed.map_err(|_| CertificateError::NotValidForName)?,
                name,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // Both go by the bare key, because rustls reads no certificate of version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(der)?.public_key.content;
        let of_scheme =
            (self.algorithms.mapping.iter()).filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| verifies(*it, key, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(der)?.public_key.whole.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, CertificateError> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding)
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
