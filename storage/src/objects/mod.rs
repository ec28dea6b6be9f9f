//! Files in object stores: `s3://`, `gs://` and `az://`.
//!
//! [`open`] gives the [`Objects`] of a bucket, for the files that users read and write. A database
//! on S3 uses the same client.

#[cfg(feature = "s3")]
pub(crate) mod client;
#[cfg(feature = "s3")]
mod files;
mod url;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;

pub use self::url::{Cloud, ObjectUrl};
use crate::util::lock;
use crate::{Cancel, Result};

/// One version of an object, or a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// Its path in the bucket. That of a folder ends with `/`.
    pub key: String,
    /// Its size.
    pub bytes: u64,
    /// When it was written.
    pub modified: Option<SystemTime>,
    /// The store's tag for this version, without quotes.
    pub etag: Option<String>,
    /// The number by which Google's store tells versions apart.
    pub generation: Option<String>,
}

/// How far [`Objects::list`] looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Any one object or folder, to learn whether there is one.
    First,
    /// Objects and folders up to the next `/`.
    Folder,
    /// All objects.
    All,
}

/// The files of one bucket. Every call stops soon after `cancel` is raised.
pub trait Objects: fmt::Debug + Send + Sync {
    /// The object under `key`, if there is one.
    fn find(&self, key: &str, cancel: &Cancel) -> Result<Option<Object>>;

    /// What has a key that starts with `prefix`, in any order.
    fn list(&self, prefix: &str, depth: Depth, cancel: &Cancel) -> Result<Vec<Object>>;

    /// Reads `ranges`, each in one request and all at once. Fails with
    /// [`Detail::InputChanged`](crate::error::Detail::InputChanged) if the key no longer holds this
    /// version.
    fn read(&self, object: &Object, ranges: &[Range<u64>], cancel: &Cancel) -> Result<Vec<Bytes>>;

    /// Stores all of `file` under `key`, where it appears whole or not at all.
    fn write(&self, key: &str, file: File, cancel: &Cancel) -> Result<()>;
}

/// Far more buckets than a process works with at one time.
const MAX_OPEN_BUCKETS: usize = 256;

/// By their URLs, so that connections and credentials serve more than one statement.
static OPEN_BUCKETS: Mutex<BTreeMap<String, Arc<dyn Objects>>> = Mutex::new(BTreeMap::new());

/// The bucket of `url`, with the settings in the environment. No request is made yet.
pub fn open(url: &ObjectUrl) -> Result<Arc<dyn Objects>> {
    let (root, mut buckets) = (url.root(), lock(&OPEN_BUCKETS));
    if let Some(bucket) = buckets.get(&root) {
        return Ok(bucket.clone());
    }
    let bucket = connect(url, None)?;
    if buckets.len() < MAX_OPEN_BUCKETS {
        buckets.insert(root, bucket.clone());
    }
    Ok(bucket)
}

/// The bucket of `url`, with `variables` in place of the environment's.
#[cfg(feature = "testing")]
pub fn open_with(url: &ObjectUrl, variables: BTreeMap<String, String>) -> Result<Arc<dyn Objects>> {
    connect(url, Some(variables))
}

/// Makes [`open`] give `objects` for the bucket of `url`.
#[cfg(feature = "testing")]
pub fn substitute(url: &ObjectUrl, objects: Arc<dyn Objects>) {
    lock(&OPEN_BUCKETS).insert(url.root(), objects);
}

#[cfg(feature = "s3")]
fn connect(
    url: &ObjectUrl,
    variables: Option<BTreeMap<String, String>>,
) -> Result<Arc<dyn Objects>> {
    let client = client::Client::open(&url.with_key(""), variables)?;
    Ok(Arc::new(files::Files(client)))
}

#[cfg(not(feature = "s3"))]
fn connect(url: &ObjectUrl, _: Option<BTreeMap<String, String>>) -> Result<Arc<dyn Objects>> {
    let message = format!("cannot use {url}: this upfuse was built without the feature s3");
    Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
}
