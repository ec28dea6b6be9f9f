//! The MySQL protocol.
//!
//! Each connection is a task. It goes through [`login`], and then [`connection`] answers its
//! commands one at a time: [`link`] brings packets, [`decode`] reads them, [`statement`] runs SQL
//! on the session's threads while it watches for a reason to stop, and [`rows`] encodes the result.

mod columns;
mod connection;
mod decode;
mod errors;
mod link;
mod login;
mod prepared;
mod replies;
mod rows;
mod statement;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use upfuse_syntax::mysql::Parameter;

use self::connection::Connection;
use self::errors::TOO_MANY_CONNECTIONS;
use self::link::{Hangup, Link};
use self::prepared::PreparedStatements;
use super::Shared;

/// At least this many clients may be logging in at once.
const LEAST_LOGINS: usize = 64;
const LEAST_LARGE_PACKETS: usize = 4;
/// For the prepared statements of all connections, besides room for two sets of long parameters.
const PREPARED_BYTES: usize = 128 << 20;
/// How long the statements that outlast the drain get to roll back.
const ROLLBACK_TIME: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Memory that the connections share.
#[derive(Clone)]
struct Budgets {
    large_packets: Arc<Semaphore>,
    prepared_bytes: Arc<Semaphore>,
}

/// Serves until shutdown, and returns when the connections have drained.
pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let prepared_bytes = PREPARED_BYTES + 2 * shared.limits.max_packet_bytes;
    let budgets = Budgets {
        large_packets: Arc::new(Semaphore::new(cores.max(LEAST_LARGE_PACKETS))),
        prepared_bytes: Arc::new(Semaphore::new(prepared_bytes.min(Semaphore::MAX_PERMITS))),
    };
    let mut tasks = JoinSet::new();
    // Dropping one of these ends a login. The oldest gives way, so that clients that connect and
    // say nothing cannot keep others out.
    let mut logins: VecDeque<oneshot::Sender<()>> = VecDeque::new();
    loop {
        let accepted = tokio::select! {
            () = shared.shutdown.begun() => break,
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let Ok((socket, address)) = accepted else {
            // Most likely out of file handles, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        logins.retain(|login| !login.is_closed());
        if logins.len() >= shared.limits.max_connections.max(LEAST_LOGINS) {
            logins.pop_front();
        }
        let (login, displaced) = oneshot::channel();
        logins.push_back(login);
        tasks.spawn(attend(
            socket,
            address,
            displaced,
            shared.clone(),
            budgets.clone(),
        ));
    }
    drop((listener, logins));
    let mut drained = async || while tasks.join_next().await.is_some() {};
    if timeout(shared.limits.drain_timeout, drained())
        .await
        .is_err()
    {
        shared.processes.stop_all();
        let _ = timeout(ROLLBACK_TIME, drained()).await;
    }
}

async fn attend(
    socket: TcpStream,
    address: SocketAddr,
    displaced: oneshot::Receiver<()>,
    shared: Arc<Shared>,
    budgets: Budgets,
) {
    // Both only make the connection better, so it can do without.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    let limits = shared.limits;
    let mut link = Link::new(socket, limits.network_timeout, budgets.large_packets);
    let id = shared.processes.next_id();
    let login = tokio::select! {
        login = timeout(limits.login_timeout, login::log_in(&mut link, &shared, id)) => {
            login.unwrap_or(Err(Hangup::Silent))
        }
        _ = displaced => Err(Hangup::Silent),
    };
    let login = match login {
        Ok(login) => login,
        Err(hangup) => return link.hang_up(hangup).await,
    };
    let Some(process) = shared.processes.add(id, address, limits.max_connections) else {
        let message = format!(
            "Too many connections: the limit is {}; close some, or raise --max-connections",
            limits.max_connections
        );
        return link
            .hang_up(TOO_MANY_CONNECTIONS.because(message).into())
            .await;
    };
    let prepared = PreparedStatements::new(budgets.prepared_bytes, limits.max_packet_bytes);
    Connection::new(link, &login, process, shared, prepared)
        .serve(&login.database)
        .await;
}
