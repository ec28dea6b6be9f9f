//! The HTTP client under OpenDAL, and the threads that it runs on.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

use opendal::{Buffer, HttpBody, HttpTransport, HttpTransporter};
use opendal_http_transport_reqwest::ReqwestTransport;
use prometheus::IntCounterVec;
use reqwest::Url;
use tokio::runtime::{Builder, Runtime};

use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// They only move bytes; decoding is the callers' work.
const IO_THREADS: usize = 2;

tokio::task_local! {
    /// The status of the answer to the task's last request, if it got one.
    pub(super) static LAST_STATUS: Cell<Option<u16>>;
}

struct Counted {
    transport: ReqwestTransport,
    requests: IntCounterVec,
}

impl HttpTransport for Counted {
    async fn fetch(
        &self,
        request: http::Request<Buffer>,
    ) -> opendal::Result<http::Response<HttpBody>> {
        let method = request.method().as_str();
        self.requests.with_label_values(&[method]).inc();
        let _ = LAST_STATUS.try_with(|status| status.set(None));
        let response = self.transport.fetch(request).await?;
        let _ = LAST_STATUS.try_with(|status| status.set(Some(response.status().as_u16())));
        Ok(response)
    }
}

/// A client of our own, since OpenDAL's default one panics on a machine without certificates.
pub(super) fn transport(
    endpoint: Option<&Url>,
    requests: IntCounterVec,
) -> Result<HttpTransporter> {
    // A program that has chosen another provider keeps it.
    #[allow(deprecated, reason = "the other provider needs a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the session token to another host.
        .redirect(reqwest::redirect::Policy::none());
    if endpoint.is_some_and(|url| url.scheme() == "http") {
        client = client.tls_certs_only([]);
    }
    let host = endpoint.and_then(Url::host_str);
    if matches!(host, Some("localhost" | "127.0.0.1" | "[::1]")) {
        client = client.no_proxy();
    }
    let client = client.build().map_err(|error| {
        let cause = causes(&error);
        Error::new(ErrorKind::Io, format!("cannot set up HTTPS: {cause}"))
    })?;
    let transport = ReqwestTransport::new(client);
    Ok(HttpTransporter::new(Counted {
        transport,
        requests,
    }))
}

pub(super) fn runtime() -> Result<&'static Runtime> {
    // Never dropped, since dropping a runtime inside another panics.
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| {
        Builder::new_multi_thread()
            .worker_threads(IO_THREADS)
            .thread_name("upfuse-s3")
            .enable_all()
            .build()
    });
    runtime
        .as_ref()
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot start a thread: {error}")))
}

/// An error and what led to it.
pub(super) fn causes(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
