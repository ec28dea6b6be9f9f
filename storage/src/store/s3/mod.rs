//! A database under a prefix of an S3 bucket, reached through OpenDAL.

mod http;
mod settings;

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use opendal::layers::{ConcurrentLimitLayer, RetryLayer, TimeoutLayer};
use opendal::{ErrorKind as Answer, OperationContext, Operator};
use prometheus::{IntCounterVec, Opts};

use self::settings::Settings;
use super::{Backend, Listed};
use crate::util::lock;
use crate::{Error, ErrorKind, Result};

/// The object on which a process tries the store's conditional PUT before its first write.
const CONDITION_CHECK: &str = "conditional-put-check";
const MAX_OPERATIONS: usize = 32;
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;
const RETRIES: usize = 5;
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// How long a request may go without an answer, or a download without progress.
const TIMEOUT: Duration = Duration::from_secs(20);
/// An upload shows no progress until it ends, so above this size it is given longer.
const QUICK_UPLOAD_BYTES: usize = 256 << 10;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_CAUSE_CHARS: usize = 400;

pub(super) struct Bucket {
    pub location: String,
    /// Every HTTP request: retries, parts and pages too.
    pub requests: IntCounterVec,
    quick: Operator,
    patient: Operator,
    secrets: Vec<String>,
    honours_conditions: Mutex<bool>,
}

impl Bucket {
    /// `path` is what follows `s3://`. No request is made yet.
    pub fn open(path: &str, variables: Option<BTreeMap<String, String>>) -> Result<Self> {
        let settings = Settings::new(path, variables)?;
        let (location, secrets) = (settings.location(), settings.secrets());
        let counter = Opts::new("fuse_storage_s3_requests_total", "HTTP requests to S3");
        let requests = IntCounterVec::new(counter, &["method"]).map_err(Error::internal)?;
        let transport = http::transport(settings.endpoint.as_ref(), requests.clone())?;
        let bare = Operator::new(settings.service())
            .map_err(|error| failed("open", &location, &error, &secrets))?
            .with_context(OperationContext::new().with_http_transport(transport));
        let limit = ConcurrentLimitLayer::new(MAX_OPERATIONS);
        let retries = RetryLayer::new()
            .with_max_times(RETRIES)
            .with_min_delay(FIRST_RETRY)
            .with_jitter();
        // The timeout is innermost, so that it is retried and counts no time spent queueing.
        let layered = |timeout| {
            let timeout = TimeoutLayer::new()
                .with_timeout(timeout)
                .with_io_timeout(timeout);
            let operator = bare.clone().layer(timeout);
            operator.layer(retries.clone()).layer(limit.clone())
        };
        Ok(Self {
            quick: layered(TIMEOUT),
            patient: layered(UPLOAD_TIMEOUT),
            location,
            requests,
            secrets,
            honours_conditions: Mutex::default(),
        })
    }

    fn call<T: Send + 'static>(
        &self,
        action: &str,
        path: &str,
        request: impl Future<Output = opendal::Result<T>> + Send + 'static,
    ) -> Result<T> {
        http::block_on(request)?.map_err(|error| {
            let path = format!("{}/{path}", self.location);
            failed(action, &path, &error, &self.secrets)
        })
    }

    fn uploader(&self, bytes: &Bytes) -> Operator {
        match bytes.len() {
            0..=QUICK_UPLOAD_BYTES => self.quick.clone(),
            _ => self.patient.clone(),
        }
    }

    fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let (operator, key) = (self.uploader(&bytes), path.to_owned());
        let created = self.call("write", path, async move {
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
        let (operator, key) = (self.quick.clone(), path.to_owned());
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

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.check_writable()?;
        let (operator, key) = (self.uploader(&bytes), path.to_owned());
        self.call("write", path, async move {
            if bytes.len() <= 2 * PART_BYTES {
                return operator.write(&key, bytes).await.map(drop);
            }
            let writer = operator.writer_with(&key).chunk(PART_BYTES);
            let mut writer = writer.concurrent(PARTS_AT_ONCE).await?;
            let upload = async {
                for start in (0..bytes.len()).step_by(PART_BYTES) {
                    let end = bytes.len().min(start + PART_BYTES);
                    writer.write(bytes.slice(start..end)).await?;
                }
                writer.close().await.map(drop)
            };
            let uploaded = upload.await;
            if uploaded.is_err() {
                // Parts of an unfinished upload are billed, and no listing shows them.
                let _ = writer.abort().await;
            }
            uploaded
        })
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
        let (operator, key) = (self.quick.clone(), format!("{folder}/"));
        self.call("list", folder, async move {
            let entries = operator.list(&key).await?;
            let inside = entries.iter().filter(|entry| entry.path() != key);
            let listed = inside.map(|entry| Listed {
                name: entry.name().trim_end_matches('/').into(),
                bytes: entry.metadata().content_length(),
            });
            Ok(listed.collect())
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        let (operator, key) = (self.quick.clone(), path.to_owned());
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

/// Leaves out OpenDAL's context, which holds URLs and headers.
fn failed(action: &str, path: &str, error: &opendal::Error, secrets: &[String]) -> Error {
    let field = |name: &str| {
        let (_, rest) = error.message().split_once(&format!("{name}: \""))?;
        Some(rest.split_once("\", ")?.0)
    };
    let mut cause = match (field("code"), field("message"), error.source()) {
        (Some(code), Some(message), _) if !code.is_empty() => format!("{code}: {message}"),
        (.., Some(source)) => format!("{}: {}", error.message(), http::causes(source)),
        _ => format!("{} {}", error.kind(), error.message()),
    };
    for secret in secrets {
        cause = cause.replace(secret, "(hidden)");
    }
    let shown = cause.chars().filter(|letter| !letter.is_control());
    let shown: String = shown.take(MAX_CAUSE_CHARS).collect();
    let advice = match error.kind() {
        Answer::PermissionDenied => {
            "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may get, put, \
             list and delete there"
        }
        Answer::ConfigInvalid => "; create the bucket, or check its name and AWS_REGION",
        _ if cause.contains("credential") => "; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        _ => "; check AWS_ENDPOINT_URL, AWS_REGION and the network",
    };
    let shown = shown.trim_end_matches(['.', ' ']);
    Error::new(
        ErrorKind::Io,
        format!("cannot {action} {path}: {shown}{advice}"),
    )
}
