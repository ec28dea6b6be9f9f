//! A database under a prefix of an S3 bucket.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use opendal::{ErrorKind as Answer, Operator};
use prometheus::IntCounterVec;

use super::{Backend, Listed};
use crate::objects::client::{Client, Stop};
use crate::objects::{Cloud, ObjectUrl};
use crate::util::lock;
use crate::{Cancel, Error, ErrorKind, Result};

/// The object on which a process tries the store's conditional PUT before its first write.
const CONDITION_CHECK: &str = "conditional-put-check";

pub(super) struct Bucket {
    pub location: String,
    /// Every HTTP request: retries, parts and pages too.
    pub requests: IntCounterVec,
    client: Client,
    honours_conditions: Mutex<bool>,
}

impl Bucket {
    /// `path` is what follows `s3://`. No request is made yet.
    pub fn open(path: &str, variables: Option<BTreeMap<String, String>>) -> Result<Self> {
        if path.contains(['?', '#']) {
            return Err(ObjectUrl::malformed(Cloud::S3));
        }
        let client = Client::open(&ObjectUrl::new(Cloud::S3, path)?, variables)?;
        Ok(Self {
            location: client.location.clone(),
            requests: client.requests.clone(),
            client,
            honours_conditions: Mutex::default(),
        })
    }

    fn call<T: Send + 'static>(
        &self,
        action: &str,
        path: &str,
        request: impl Future<Output = opendal::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let stop = Stop::BetweenTries(&Cancel::current());
        self.client.call(action, path, stop, request)
    }

    fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let (operator, key) = (self.client.uploader(bytes.len() as u64), path.to_owned());
        let stop = Stop::IfRefused(&Cancel::current());
        let created = self.client.call("write", path, stop, async move {
            match operator.write_with(&key, bytes).if_not_exists(true).await {
                Ok(_) => Ok(Some(true)),
                Err(error) if error.kind() == Answer::ConditionNotMatch => Ok(Some(false)),
                Err(error) if error.message().contains("NotImplemented") => Ok(None),
                Err(error) => Err(error),
            }
        })?;
        created.ok_or_else(|| self.unconditional())
    }

    fn unconditional(&self) -> Error {
        Error::new(
            ErrorKind::Unsupported,
            format!(
                "the object store of {} does not honour If-None-Match on PUT, so a write could \
                 destroy another's commit: upfuse only reads from it. Use a store with \
                 conditional writes, such as Amazon S3 or a recent MinIO",
                self.location
            ),
        )
    }
}

impl Backend for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let (operator, key) = (self.client.operator(), path.to_owned());
        self.call("read", path, async move {
            let read = match range {
                Some(range) => read_range(&operator, &key, range).await,
                None => operator.read(&key).await,
            };
            match read {
                Err(error) if error.kind() == Answer::NotFound => Ok(None),
                read => read.map(|buffer| Some(buffer.to_bytes())),
            }
        })
    }

    fn write(&self, path: &str, mut bytes: Bytes) -> Result<()> {
        self.check_writable()?;
        let length = bytes.len() as u64;
        let next = move |length| Ok(bytes.split_to(length));
        self.client.upload(path, length, &Cancel::current(), next)
    }

    fn sync_file(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    /// On a store that ignores the condition, racing writers would overwrite each other's commits.
    fn check_writable(&self) -> Result<()> {
        let mut is_proven = lock(&self.honours_conditions);
        let create = || self.put_if_absent(CONDITION_CHECK, Bytes::from_static(b"upfuse\n"));
        if !*is_proven && create()? && create()? {
            return Err(self.unconditional());
        }
        *is_proven = true;
        Ok(())
    }

    fn create(&self, path: &str, _staged: &str, bytes: Bytes) -> Result<bool> {
        self.put_if_absent(path, bytes)
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.list_after(folder, "")
    }

    fn list_after(&self, folder: &str, after: &str) -> Result<Vec<Listed>> {
        let (operator, key) = (self.client.operator(), format!("{folder}/"));
        let after = after.to_owned();
        self.call("list", folder, async move {
            let entries = match after.as_str() {
                "" => operator.list(&key).await?,
                after => operator.list_with(&key).start_after(after).await?,
            };
            let inside = entries.iter().filter(|entry| entry.path() != key);
            let listed = inside.map(|entry| Listed {
                name: entry.name().trim_end_matches('/').into(),
                bytes: entry.metadata().content_length(),
            });
            Ok(listed.collect())
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        let (operator, key) = (self.client.operator(), path.to_owned());
        self.call("delete", path, async move { operator.delete(&key).await })
    }
}

/// OpenDAL fails a range that passes the end, where we want the checksums to report a short file.
async fn read_range(
    operator: &Operator,
    key: &str,
    range: Range<u64>,
) -> opendal::Result<opendal::Buffer> {
    if range.is_empty() {
        return Ok(opendal::Buffer::new());
    }
    match operator.read_with(key).range(range.clone()).await {
        Err(error) if error.kind() == Answer::RangeNotSatisfied => Ok(opendal::Buffer::new()),
        Err(error) if error.kind() == Answer::Unexpected && error.is_permanent() => {
            let length = operator.stat(key).await.map(|file| file.content_length());
            match length {
                Ok(length) if length < range.end => {
                    operator.read_with(key).range(range.start..).await
                }
                _ => Err(error),
            }
        }
        read => read,
    }
}
