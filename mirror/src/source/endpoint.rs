//! A source's URL: where the server is, who logs in, and how the connection is protected.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use upfuse_storage::{Error, ErrorKind, Result};
use url::{Host, Url};

const PASSWORD_VARIABLE: &str = "UPFUSE_SOURCE_PASSWORD";
const FORM: &str = "write mysql://USER@HOST:PORT/DATABASE or postgres://USER@HOST:PORT/DATABASE";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    MySql,
    Postgres,
}

/// As PostgreSQL's `sslmode` and MySQL's `--ssl-mode` define them.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// It prints without its password.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub flavor: Flavor,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    /// PostgreSQL's schema.
    pub schema: String,
    pub tls: TlsMode,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub authorities: Option<String>,
}

impl Endpoint {
    /// No error repeats the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text)
            .map_err(|error| invalid(format!("the source is no URL ({error}): {FORM}")))?;
        let (flavor, port, user) = match url.scheme() {
            "mysql" | "mariadb" => (Flavor::MySql, 3306, "root"),
            "postgres" | "postgresql" => (Flavor::Postgres, 5432, "postgres"),
            _ => return Err(invalid(format!("the source's kind is unknown: {FORM}"))),
        };
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(invalid(format!("the source's URL names no host: {FORM}"))),
        };
        let database = decode(url.path().trim_matches('/'))?;
        if database.is_empty() {
            return Err(invalid(format!(
                "the source's URL names no database: {FORM}"
            )));
        }
        let mut endpoint = Self {
            flavor,
            host,
            port: url.port().unwrap_or(port),
            user: match url.username() {
                "" => user.into(),
                given => decode(given)?,
            },
            password: match url.password() {
                Some(given) => Some(decode(given)?),
                None => std::env::var(PASSWORD_VARIABLE).ok(),
            },
            database,
            schema: "public".into(),
            tls: TlsMode::Prefer,
            authorities: None,
        };
        let mut mode = None;
        for (name, value) in url.query_pairs() {
            match &*name.to_lowercase().replace(['-', '_'], "") {
                "sslmode" => mode = Some(TlsMode::parse(&value)?),
                "sslca" | "sslrootcert" => endpoint.authorities = Some(value.into()),
                "schema" if flavor == Flavor::Postgres => endpoint.schema = value.into(),
                _ => {
                    return Err(invalid(format!(
                        "the source's URL has the unknown parameter {name}: it takes sslmode, \
                         sslrootcert and, for PostgreSQL, schema"
                    )));
                }
            }
        }
        let implied = endpoint.authorities.is_some().then_some(TlsMode::VerifyCa);
        endpoint.tls = match mode {
            Some(TlsMode::Disable) => TlsMode::Disable,
            Some(TlsMode::VerifyFull) => TlsMode::VerifyFull,
            _ => implied.or(mode).unwrap_or(TlsMode::Prefer),
        };
        Ok(endpoint)
    }

    /// Checks as much of the server's certificate as the mode asks.
    pub fn tls_config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "the other provider needs a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            authorities: match self.tls >= TlsMode::VerifyCa {
                true => Some(self.read_authorities()?),
                false => None,
            },
            checks_name: self.tls == TlsMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid(format!("cannot set up TLS: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }

    fn read_authorities(&self) -> Result<RootCertStore> {
        let certificates = match &self.authorities {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| invalid(format!("cannot read {path}: {error}")))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates);
        if store.is_empty() {
            let place = self.authorities.as_deref().unwrap_or("this system");
            return Err(invalid(format!(
                "{place} has no certificate to trust: name a PEM file with ?sslrootcert=FILE"
            )));
        }
        Ok(store)
    }
}

impl TlsMode {
    fn parse(text: &str) -> Result<Self> {
        Ok(match &*text.to_lowercase().replace('_', "-") {
            "disable" | "disabled" => Self::Disable,
            "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "verify-identity" => Self::VerifyFull,
            _ => {
                return Err(invalid(format!(
                    "sslmode is disable, prefer, require, verify-ca or verify-full, not {text}"
                )));
            }
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            user,
            host,
            port,
            database,
            ..
        } = self;
        let scheme = match self.flavor {
            Flavor::MySql => "mysql",
            Flavor::Postgres => "postgres",
        };
        match host.contains(':') {
            true => write!(f, "{scheme}://{user}@[{host}]:{port}/{database}")?,
            false => write!(f, "{scheme}://{user}@{host}:{port}/{database}")?,
        }
        match &*self.schema {
            "public" => Ok(()),
            schema => write!(f, "?schema={schema}"),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate, as `require` does in both servers' own clients.
    authorities: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(authorities) = &self.authorities {
            let (parsed, all) = (
                ParsedCertificate::try_from(certificate)?,
                self.algorithms.all,
            );
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                authorities,
                intermediates,
                now,
                all,
            )?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn decode(part: &str) -> Result<String> {
    let decoded = percent_decode_str(part).decode_utf8();
    Ok(decoded
        .map_err(|_| invalid("the source's URL is not UTF-8"))?
        .into())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
