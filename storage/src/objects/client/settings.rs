//! What the settings of all stores share. Nothing here has `Debug`, since it holds secrets.

use std::collections::BTreeMap;

use opendal::Operator;
use reqwest::Url;

use crate::{Error, Result};

/// One bucket as its variables describe it.
pub(super) struct Service {
    pub operator: opendal::Result<Operator>,
    /// Unless it is the vendor's own.
    pub endpoint: Option<Url>,
    /// What no message may show, even if the store echoes it.
    pub secrets: Vec<String>,
}

/// The process's environment, or what a test puts in its place.
pub(super) struct Variables(pub Option<BTreeMap<String, String>>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<String> {
        let value = match &self.0 {
            Some(variables) => variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        value.filter(|value| !value.is_empty())
    }

    pub fn first_of(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Then profiles and other files of credentials are not read either.
    pub fn are_substitutes(&self) -> bool {
        self.0.is_some()
    }

    /// How many times faster than usual a test wants requests repeated.
    pub fn retry_speed(&self) -> u32 {
        let given = self.0.as_ref().and_then(|all| all.get("RETRY_SPEED"));
        given.and_then(|speed| speed.parse().ok()).unwrap_or(1)
    }
}

/// `setting` is where the text comes from.
pub(super) fn parse_endpoint(text: &str, setting: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(format!(
            "{setting} must be http://host[:port] or https://host[:port], without keys"
        ))
    })
}
