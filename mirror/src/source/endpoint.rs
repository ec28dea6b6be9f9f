//! A source's URL: where the server is, who logs in, and how the connection is protected.

use std::fmt;
use std::net::IpAddr;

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
    pub schemas: Schemas,
    /// A publication that PostgreSQL's administrator made for the mirror.
    pub publication: Option<String>,
    pub tls: TlsMode,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub authorities: Option<String>,
    /// PEM files that the client proves itself with. The key may be in the certificate's.
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    /// Whether the server may be newer than those tested.
    pub allows_untested: bool,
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
        // The rest of a password that has one of these characters would pass for a name.
        let names = url.query_pairs().map(|(name, _)| name);
        if url.path().contains('@')
            || url.fragment().is_some()
            || names.into_iter().any(|it| it.contains('@'))
        {
            return Err(invalid(format!(
                "the source's URL has a stray @ or #: put the password in {PASSWORD_VARIABLE}, or \
                 write / ? # @ in it and in names as %2F %3F %23 %40"
            )));
        }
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
            schemas: Schemas::default(),
            publication: None,
            tls: TlsMode::Prefer,
            authorities: None,
            client_certificate: None,
            client_key: None,
            allows_untested: false,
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
                "sslcert" => endpoint.client_certificate = Some(value),
                "sslkey" => endpoint.client_key = Some(value),
                "untested" => match &*value {
                    "allow" => endpoint.allows_untested = true,
                    _ => return Err(invalid("the only value of the parameter untested is allow")),
                },
                "into" => targets = Some(list(encoded)?),
                _ => {
                    return Err(invalid(format!(
                        "the source's URL has the unknown parameter {name}: it takes sslmode, \
                         sslrootcert, sslcert, sslkey, into and untested; and for PostgreSQL \
                         schema and publication"
                    )));
                }
            }
        }
        endpoint.schemas = Schemas::new(sources, targets)?;
        endpoint.choose_tls(mode)?;
        Ok(endpoint)
    }

    /// As libpq does, except that a server on another machine is checked unless the URL says not to.
    fn choose_tls(&mut self, mode: Option<TlsMode>) -> Result<()> {
        let is_system = self.authorities.take_if(|it| it == "system").is_some();
        let has_file = self.authorities.is_some();
        let is_loopback = match self.host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => self.host.eq_ignore_ascii_case("localhost"),
        };
        self.tls = match mode {
            None if is_system || !is_loopback => TlsMode::VerifyFull,
            None | Some(TlsMode::Prefer | TlsMode::Require) if has_file => TlsMode::VerifyCa,
            mode => mode.unwrap_or(TlsMode::Prefer),
        };
        let is_weak = match self.tls {
            TlsMode::VerifyFull => false,
            TlsMode::VerifyCa => !has_file,
            _ => is_system,
        };
        if is_weak {
            return Err(invalid(
                "anybody can get a certificate from the system's authorities, so only \
                 sslmode=verify-full may use them: use that, or add sslrootcert=FILE to the \
                 source's URL",
            ));
        }
        if self.client_key.is_some() && self.client_certificate.is_none() {
            return Err(invalid("sslkey needs sslcert=FILE in the source's URL"));
        }
        Ok(())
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
            "allow" | "prefer" | "preferred" => Self::Prefer,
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
            true => write!(f, "{scheme}://{user}@[{host}]:{port}/")?,
            false => write!(f, "{scheme}://{user}@{host}:{port}/")?,
        }
        let sources = Vec::from_iter(self.schemas.sources()).join(",");
        let targets = Vec::from_iter(self.schemas.targets()).join(",");
        let mut separator = '?';
        match self.flavor {
            Flavor::MySql => write!(f, "{sources}")?,
            Flavor::Postgres if sources == "public" => write!(f, "{database}")?,
            Flavor::Postgres => {
                write!(f, "{database}?schema={sources}")?;
                separator = '&';
            }
        }
        match targets == sources {
            true => Ok(()),
            false => write!(f, "{separator}into={targets}"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_another_machine_is_checked_unless_the_url_says_otherwise() {
        use TlsMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
        for (rest, expected) in [
            ("db.example/d", Some(VerifyFull)),
            ("192.0.2.1/d", Some(VerifyFull)),
            ("localhost.example/d", Some(VerifyFull)),
            ("db.example/d?sslrootcert=f", Some(VerifyFull)),
            ("db.example/d?sslmode=prefer", Some(Prefer)),
            ("db.example/d?sslmode=require", Some(Require)),
            ("db.example/d?sslmode=require&sslrootcert=f", Some(VerifyCa)),
            ("db.example/d?sslmode=disable&sslrootcert=f", Some(Disable)),
            ("db.example/d?sslmode=verify-ca", None),
            ("db.example/d?sslmode=require&sslrootcert=system", None),
            ("LOCALHOST/d", Some(Prefer)),
            ("127.0.0.2/d", Some(Prefer)),
            ("[::1]/d?sslrootcert=f", Some(VerifyCa)),
            ("localhost/d?sslrootcert=system", Some(VerifyFull)),
        ] {
            for scheme in ["mysql", "postgres"] {
                let parsed = Endpoint::parse(&format!("{scheme}://u@{rest}"));
                assert_eq!(parsed.ok().map(|it| it.tls), expected, "{rest}");
            }
        }
    }

    #[test]
    fn it_prints_its_schemas_and_targets_and_no_part_of_a_password() {
        for url in [
            "mysql://u@h:1/a,b?into=c,d",
            "postgres://u@h:1/d?into=c",
            "postgres://u@h:1/d?schema=a,b&into=c,d",
        ] {
            let parsed = Endpoint::parse(&url.replace("u@", "u:hunter2@"));
            assert_eq!(parsed.unwrap().to_string(), url);
        }
        for password in ["1/hunter2", "1/d?hunter2", "a@b/hunter2", "1/d#hunter2"] {
            let refused = Endpoint::parse(&format!("mysql://u:{password}@h/d")).unwrap_err();
            assert!(!refused.to_string().contains("hunter2"), "{refused}");
        }
    }
}
