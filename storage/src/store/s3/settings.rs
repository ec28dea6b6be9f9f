//! Where a bucket is and how to sign for it: the location, and the standard `AWS_*` variables.

use std::collections::BTreeMap;

use opendal::services::S3;
use reqwest::Url;

use crate::{Error, Result};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";

/// Has no `Debug`, since it holds secrets.
pub(super) struct Settings {
    bucket: String,
    prefix: String,
    pub endpoint: Option<Url>,
    /// Stands in for the process's environment and its AWS profiles.
    variables: Option<BTreeMap<String, String>>,
}

impl Settings {
    /// `path` is what follows `s3://`.
    pub fn new(path: &str, variables: Option<BTreeMap<String, String>>) -> Result<Self> {
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let parts: Vec<_> = prefix.split('/').filter(|part| !part.is_empty()).collect();
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        // The text is not shown, as it may hold a password.
        if !bucket.starts_with(char::is_alphanumeric)
            || !bucket.chars().all(is_name)
            || prefix.contains(['?', '#'])
            || parts.iter().any(|part| matches!(*part, "." | ".."))
        {
            return Err(Error::invalid(format!(
                "an S3 location is s3://bucket/prefix, without keys, options or `..`: give keys \
                 in {KEY_ID} and {SECRET}"
            )));
        }
        let mut settings = Self {
            bucket: bucket.into(),
            prefix: parts.join("/"),
            endpoint: None,
            variables,
        };
        let endpoint = settings.first_of(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        settings.endpoint = endpoint.as_deref().map(parse_endpoint).transpose()?;
        Ok(settings)
    }

    fn variable(&self, name: &str) -> Option<String> {
        let value = match &self.variables {
            Some(variables) => variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        value.filter(|value| !value.is_empty())
    }

    fn first_of(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.variable(name))
    }

    pub fn location(&self) -> String {
        let location = format!("s3://{}/{}", self.bucket, self.prefix);
        location.trim_end_matches('/').into()
    }

    /// What no message may show, even if the store echoes it.
    pub fn secrets(&self) -> Vec<String> {
        let secrets = [TOKEN, SECRET].into_iter();
        secrets.filter_map(|name| self.variable(name)).collect()
    }

    pub fn service(&self) -> S3 {
        let region = self.first_of(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let mut service = S3::default()
            .bucket(&self.bucket)
            .root(&format!("/{}", self.prefix))
            .region(region.as_deref().unwrap_or("us-east-1"));
        if let Some(endpoint) = &self.endpoint {
            service = service.endpoint(endpoint.as_str());
        }
        if let (Some(id), Some(secret)) = (self.variable(KEY_ID), self.variable(SECRET)) {
            service = service.access_key_id(&id).secret_access_key(&secret);
            if let Some(token) = self.variable(TOKEN) {
                service = service.session_token(&token);
            }
        }
        if self.variables.is_some() {
            service = service.disable_config_load();
        }
        let no_metadata = self.variable("AWS_EC2_METADATA_DISABLED");
        if no_metadata.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            service = service.disable_ec2_metadata();
        }
        service
    }
}

fn parse_endpoint(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(
            "AWS_ENDPOINT_URL must be http://host[:port] or https://host[:port], without keys",
        )
    })
}
