//! Requests to one bucket through OpenDAL: their limits, their retries and their errors.

mod aws;
mod azure;
mod google;
mod http;
mod retry;
mod settings;

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use opendal::layers::{ConcurrentLimitLayer, TimeoutLayer};
use opendal::{ErrorKind as Answer, OperationContext, Operator};
use prometheus::{IntCounterVec, Opts};

pub(crate) use self::retry::Stop;
use self::retry::{Cause, Failure};
use self::settings::{Service, Variables};
use super::{Cloud, ObjectUrl};
use crate::error::Detail;
use crate::{Cancel, Error, ErrorKind, Result};

const MAX_OPERATIONS: usize = 32;
const PART_BYTES: u64 = 8 << 20;
/// S3 and Google's store take no more for one object.
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// How long a request may go without an answer, or a download without progress.
const TIMEOUT: Duration = Duration::from_secs(20);
/// An upload shows no progress until it ends, so above this size it is given longer.
const QUICK_UPLOAD_BYTES: u64 = 256 << 10;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const CONTENT_TYPE: &str = "application/octet-stream";
const MAX_CAUSE_CHARS: usize = 400;

pub(crate) struct Client {
    pub cloud: Cloud,
    /// The URL that paths start from, without a `/` after it.
    pub location: String,
    /// Every HTTP request: retries, parts and pages too.
    pub requests: IntCounterVec,
    quick: Operator,
    patient: Operator,
    secrets: Vec<String>,
}

impl Client {
    /// `variables` stand in for the environment. No request is made yet.
    pub fn open(root: &ObjectUrl, variables: Option<BTreeMap<String, String>>) -> Result<Self> {
        let (cloud, variables) = (root.cloud(), Variables(variables));
        let Service {
            operator,
            endpoint,
            secrets,
        } = match cloud {
            Cloud::S3 => aws::service(root, &variables)?,
            Cloud::Google => google::service(root, &variables)?,
            Cloud::Azure => azure::service(root, &variables)?,
        };
        let location = root.to_string().trim_end_matches('/').to_owned();
        let counter = Opts::new("fuse_storage_s3_requests_total", "HTTP requests to S3");
        let requests = IntCounterVec::new(counter, &["method"]).map_err(Error::internal)?;
        let transport = http::transport(endpoint.as_ref(), requests.clone())?;
        let bare = operator
            .map_err(|error| failed("open", &location, &Cause::of(&error), cloud, &secrets))?
            .with_context(OperationContext::new().with_http_transport(transport));
        let limit = ConcurrentLimitLayer::new(MAX_OPERATIONS);
        let retries = retry::layer(variables.retry_speed());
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
            cloud,
            location,
            requests,
            secrets,
        })
    }

    pub fn url_of(&self, path: &str) -> String {
        format!("{}/{path}", self.location)
    }

    pub fn operator(&self) -> Operator {
        self.quick.clone()
    }

    /// The operator for an upload of this size.
    pub fn uploader(&self, bytes: u64) -> Operator {
        match bytes {
            0..=QUICK_UPLOAD_BYTES => self.quick.clone(),
            _ => self.patient.clone(),
        }
    }

    /// Waits for `request`, which is to `action` the file `path`.
    pub fn call<T: Send + 'static>(
        &self,
        action: &str,
        path: &str,
        stop: Stop<'_>,
        request: impl Future<Output = opendal::Result<T>> + Send + 'static,
    ) -> Result<T> {
        retry::run(request, stop)?.map_err(|failure| {
            let Failure { cause, is_refusal } = failure;
            let path = self.url_of(path);
            let error = match cause {
                Some(cause) => failed(action, &path, &cause, self.cloud, &self.secrets),
                None => Error::new(
                    ErrorKind::Cancelled,
                    format!("the statement was cancelled while it waited to {action} {path}"),
                ),
            };
            match is_refusal && matches!(stop, Stop::IfRefused(_)) {
                true => error.with_detail(Detail::Refused),
                false => error,
            }
        })
    }

    /// Writes an object of `bytes` bytes, of which `next` gives as many as it is asked for.
    pub fn upload(
        &self,
        path: &str,
        bytes: u64,
        cancel: &Cancel,
        mut next: impl FnMut(usize) -> io::Result<Bytes> + Send + 'static,
    ) -> Result<()> {
        let (operator, key, flag) = (self.uploader(bytes), path.to_owned(), cancel.clone());
        let mut next = move |length: u64| {
            next(length as usize).map_err(|error| {
                opendal::Error::new(Answer::Unexpected, "cannot read it back").set_source(error)
            })
        };
        let upload = async move {
            if bytes <= 2 * PART_BYTES {
                let write = operator.write_with(&key, next(bytes)?);
                return write.content_type(CONTENT_TYPE).await.map(|_| true);
            }
            let part_bytes = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
            let writer = operator.writer_with(&key).chunk(part_bytes as usize);
            let writer = writer.content_type(CONTENT_TYPE).concurrent(PARTS_AT_ONCE);
            let mut writer = writer.await?;
            let parts = async {
                for start in (0..bytes).step_by(part_bytes as usize) {
                    if flag.is_cancelled() {
                        return Ok(false);
                    }
                    writer.write(next(part_bytes.min(bytes - start))?).await?;
                }
                writer.close().await.map(|_| true)
            };
            let uploaded = parts.await;
            if !matches!(uploaded, Ok(true)) {
                // Parts of an unfinished upload are billed, and no listing shows them.
                let _ = writer.abort().await;
            }
            uploaded
        };
        match self.call("write", path, Stop::BetweenTries(cancel), upload)? {
            true => Ok(()),
            false => cancel.check(),
        }
    }
}

impl Cause {
    /// Leaves out OpenDAL's context, which holds URLs and headers.
    fn of(error: &opendal::Error) -> Self {
        let field = |name: &str| {
            let (_, rest) = error.message().split_once(&format!("{name}: \""))?;
            Some(rest.split_once("\", ").or(rest.split_once("\" }"))?.0)
        };
        let text = match (field("code"), field("message"), error.source()) {
            (Some(code), Some(message), _) if !code.is_empty() => format!("{code}: {message}"),
            (.., Some(source)) => format!("{}: {}", error.message(), http::causes(source)),
            _ => format!("{} {}", error.kind(), error.message()),
        };
        let kind = error.kind();
        Self { kind, text }
    }
}

fn failed(action: &str, path: &str, cause: &Cause, cloud: Cloud, secrets: &[String]) -> Error {
    let mut text = cause.text.clone();
    for secret in secrets {
        text = text.replace(secret, "(hidden)");
    }
    let shown = text.chars().filter(|letter| !letter.is_control());
    let shown: String = shown.take(MAX_CAUSE_CHARS).collect();
    let keys = cloud.key_variables();
    let advice = match (cause.kind, cloud) {
        (Answer::PermissionDenied, _) => {
            format!("check {keys}, and that they may get, put, list and delete there")
        }
        (Answer::RateLimited, _) => "the store stays busy, so try again later".into(),
        (Answer::ConfigInvalid, Cloud::S3) => {
            "create the bucket, or check its name and AWS_REGION".into()
        }
        (Answer::ConfigInvalid, _) => format!("check {keys}"),
        (Answer::NotFound, _) => "create the bucket, or check its name".into(),
        _ if text.contains("credential") => format!("set {keys}"),
        (_, Cloud::S3) => "check AWS_ENDPOINT_URL, AWS_REGION and the network".into(),
        _ => "check the network".into(),
    };
    let shown = shown.trim_end_matches(['.', ' ']);
    Error::new(
        ErrorKind::Io,
        format!("cannot {action} {path}: {shown}; {advice}"),
    )
}
