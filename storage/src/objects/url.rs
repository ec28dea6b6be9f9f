//! `s3://bucket/key` and its like.

use std::fmt;

use crate::{Error, ErrorKind, Result};

/// Whose protocol a store speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    /// Amazon S3, or a store like it.
    S3,
    /// Google Cloud Storage.
    Google,
    /// Azure Blob Storage, where a bucket is a container.
    Azure,
}

impl Cloud {
    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }

    /// The variables that take the keys.
    pub(super) fn key_variables(self) -> &'static str {
        match self {
            Self::S3 => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::Google => "GOOGLE_APPLICATION_CREDENTIALS",
            Self::Azure => "AZURE_STORAGE_CONNECTION_STRING",
        }
    }
}

/// A place in a bucket. As in the stores' own tools, the key is taken as written: `%20` is three
/// characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectUrl {
    cloud: Cloud,
    bucket: String,
    key: String,
}

impl ObjectUrl {
    /// `None` if `text` is a path and no URL.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let is_scheme = |scheme: &str| scheme.chars().all(|letter| letter.is_ascii_alphanumeric());
        let Some((scheme, path)) = text.split_once("://").filter(|(it, _)| is_scheme(it)) else {
            return Ok(None);
        };
        let cloud = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Cloud::S3,
            "gs" => Cloud::Google,
            "az" => Cloud::Azure,
            _ => {
                let message = format!(
                    "a file is named by a path, or a URL that starts with s3://, gs:// or az://, \
                     and not {scheme:.20}://"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        Self::new(cloud, path).map(Some)
    }

    /// `path` is what follows `://`.
    pub(crate) fn new(cloud: Cloud, path: &str) -> Result<Self> {
        let (bucket, written) = path.split_once('/').unwrap_or((path, ""));
        let parts: Vec<_> = written.split('/').filter(|part| !part.is_empty()).collect();
        let mut key = parts.join("/");
        if written.ends_with('/') && !key.is_empty() {
            key.push('/');
        }
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        // The text is not shown, as it may hold a password.
        if !bucket.starts_with(char::is_alphanumeric)
            || !bucket.chars().all(is_name)
            || !Self::is_usable_key(&key)
            || has_query(&key)
        {
            return Err(Self::malformed(cloud));
        }
        let bucket = bucket.into();
        Ok(Self { cloud, bucket, key })
    }

    pub(crate) fn malformed(cloud: Cloud) -> Error {
        Error::invalid(format!(
            "a location is {}://bucket/path, without keys, options, `..` or spaces at its ends: \
             give keys in {}",
            cloud.scheme(),
            cloud.key_variables()
        ))
    }

    /// Whether a request for `key` reaches that key. On its way, spaces at the ends are trimmed,
    /// and `//`, `.` and `..` resolved.
    pub fn is_usable_key(key: &str) -> bool {
        key.trim() == key
            && (key.split_terminator('/')).all(|part| !matches!(part, "" | "." | ".."))
    }

    /// The kind of store.
    pub fn cloud(&self) -> Cloud {
        self.cloud
    }

    /// The bucket's name.
    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    /// The path in the bucket, without a `/` before it.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The URL of the bucket, with a `/` after it.
    pub fn root(&self) -> String {
        format!("{}://{}/", self.cloud.scheme(), self.bucket)
    }

    /// Another place in the same bucket.
    pub fn with_key(&self, key: &str) -> Self {
        Self {
            cloud: self.cloud,
            bucket: self.bucket.clone(),
            key: key.into(),
        }
    }

    /// Whether this is `folder` or lies under it: `in/a.csv` lies under `in`, and `inbox` does not.
    pub fn is_within(&self, folder: &Self) -> bool {
        let mut own = self.key.split('/');
        (self.cloud, &self.bucket) == (folder.cloud, &folder.bucket)
            && (folder.key.split_terminator('/')).all(|part| own.next() == Some(part))
    }
}

/// Whether `?name=` follows, as in a signed URL. Any other `?` is a wildcard.
fn has_query(key: &str) -> bool {
    key.split('?').skip(1).any(|rest| {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        rest.starts_with(char::is_alphabetic) && rest.trim_start_matches(is_word).starts_with('=')
    })
}

impl fmt::Display for ObjectUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.root(), self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> ObjectUrl {
        ObjectUrl::parse(text).unwrap().unwrap()
    }

    #[test]
    fn each_place_has_one_spelling() {
        assert_eq!(
            url("S3A://b//in//a%20b?.csv").to_string(),
            "s3://b/in/a%20b?.csv"
        );
        assert_eq!(url("gs://b").to_string(), "gs://b/");
        assert_eq!(url("az://b/in//").key(), "in/");
        assert_eq!(ObjectUrl::parse("in/s3://b").unwrap(), None);
    }

    #[test]
    fn a_url_that_could_reach_another_key_or_holds_a_secret_is_refused_unseen() {
        let paths = [
            "b/in/../hush",
            "b/hush/.. ",
            "b/./hush",
            "b/ hush",
            "me:hush@b/x",
            "b/x?sig=hush",
            "*/hush",
            "/hush",
        ];
        for path in paths {
            let error = ObjectUrl::parse(&format!("s3://{path}")).unwrap_err();
            assert!(!error.to_string().contains("hush"), "{error}");
        }
    }

    #[test]
    fn a_folder_holds_whole_names_only() {
        for folder in ["s3://b/in", "s3://b/in/"].map(url) {
            for inside in [
                "s3://b/in",
                "s3://b/in/",
                "s3://b/in/*/a",
                "s3://b/in/%2e%2e/a",
            ] {
                assert!(url(inside).is_within(&folder), "{inside}");
            }
            for outside in [
                "s3://b/inbox/a",
                "s3://b/in*",
                "s3://b/*/a",
                "s3://b/in%2Fa",
                "s3://b",
                "s3://bb/in/a",
                "gs://b/in/a",
            ] {
                assert!(!url(outside).is_within(&folder), "{outside}");
            }
        }
        assert!(url("s3://b/a").is_within(&url("s3://b")));
    }
}
