//! A source's URL: where the server is, who logs in, and how the connection is protected.

use std::fmt;

use percent_encoding::percent_decode_str;
use upfuse_storage::{Error, ErrorKind, Result};
use url::{Host, Url};

use super::Schemas;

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
    /// The one to log in to. On MySQL, the first of `schemas`.
    pub database: String,
    /// The first of PostgreSQL's `schemas`.
    pub schema: String,
    pub schemas: Schemas,
    /// A publication that PostgreSQL's administrator made for the mirror.
    pub publication: Option<String>,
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
        let path = url.path().trim_matches('/');
        let (database, mut sources) = match flavor {
            Flavor::MySql => (list(path)?.swap_remove(0), list(path)?),
            Flavor::Postgres => (decode(path)?, vec!["public".into()]),
        };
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
            schemas: Schemas::default(),
            publication: None,
            tls: TlsMode::Prefer,
            authorities: None,
        };
        let (mut mode, mut targets) = (None, None);
        let pairs = url.query().unwrap_or_default().split('&');
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let pair = pair.replace('+', " ");
            let (name, encoded) = pair.split_once('=').unwrap_or((&pair, ""));
            let value = decode(encoded)?;
            match &*name.to_lowercase().replace(['-', '_'], "") {
                "sslmode" => mode = Some(TlsMode::parse(&value)?),
                "sslca" | "sslrootcert" => endpoint.authorities = Some(value),
                "schema" if flavor == Flavor::Postgres => sources = list(encoded)?,
                "publication" if flavor == Flavor::Postgres => endpoint.publication = Some(value),
                "into" => targets = Some(list(encoded)?),
                _ => {
                    return Err(invalid(format!(
                        "the source's URL has the unknown parameter {name}: it takes sslmode, \
                         sslrootcert, into and, for PostgreSQL, schema and publication"
                    )));
                }
            }
        }
        if flavor == Flavor::Postgres {
            endpoint.schema.clone_from(&sources[0]);
        }
        endpoint.schemas = Schemas::new(sources, targets)?;
        let implied = endpoint.authorities.is_some().then_some(TlsMode::VerifyCa);
        endpoint.tls = match mode {
            Some(TlsMode::Disable) => TlsMode::Disable,
            Some(TlsMode::VerifyFull) => TlsMode::VerifyFull,
            _ => implied.or(mode).unwrap_or(TlsMode::Prefer),
        };
        Ok(endpoint)
    }

    /// What to do about a server that offers no TLS.
    pub fn no_tls_advice(&self) -> &'static str {
        "turn TLS on there, or add sslmode=disable to the source's URL to send all in plain text"
    }

    pub fn address(&self) -> (String, u16) {
        (self.host.clone(), self.port)
    }

    /// The address of an endpoint that printed as `text`.
    pub fn address_in(text: &str) -> Option<(String, u16)> {
        Some(Self::parse(text).ok()?.address())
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

/// Names between commas. One that has a comma of its own writes it as `%2C`.
fn list(encoded: &str) -> Result<Vec<String>> {
    encoded.split(',').map(decode).collect()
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
