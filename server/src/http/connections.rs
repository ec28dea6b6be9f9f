//! Accepting connections, within bounds on their number, their headers and their time.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::{Limits, Shared, Shutdown};

/// Browsers send the cookies of every other program on localhost too.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// After this a connection takes no further request, which bounds a client that stops reading.
const REUSED_FOR: Duration = Duration::from_secs(60);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Accepting fails while the process is out of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) async fn accept(
    listener: TcpListener,
    router: Router,
    shared: &Arc<Shared>,
    stop: &Shutdown,
) {
    let (mut tasks, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
            () = stop.begun() => break,
        };
        let Ok((socket, _)) = accepted else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        by_age.retain(|task| !task.is_finished());
        // The oldest makes room. Were the newest refused, one client that holds every connection
        // would lock Prometheus out.
        if by_age.len() >= shared.limits.max_connections
            && let Some(oldest) = by_age.pop_front()
        {
            oldest.abort();
        }
        by_age.push_back(tasks.spawn(open(socket, router.clone(), shared.clone(), stop.clone())));
    }
    drop(listener);
    let drained = async { while tasks.join_next().await.is_some() {} };
    let _ = timeout(DRAIN_TIMEOUT, drained).await;
}

async fn open(socket: TcpStream, router: Router, shared: Arc<Shared>, stop: Shutdown) {
    let (limits, _) = (&shared.limits, socket.set_nodelay(true));
    match &shared.tls {
        None => answer(socket, router, limits, &stop).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(limits.login_timeout, tls.accept(socket)).await {
                answer(stream, router, limits, &stop).await;
            }
        }
    }
}

/// A failed connection affects only its own client, so errors are dropped.
async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    router: Router,
    limits: &Limits,
    stop: &Shutdown,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.login_timeout)
        .max_buf_size(MAX_HEADER_BYTES)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => return,
        () = sleep(REUSED_FOR) => {}
        () = stop.begun() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(limits.network_timeout, connection).await;
}
