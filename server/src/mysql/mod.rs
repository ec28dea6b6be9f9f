//! The MySQL protocol.
//!
//! Each connection is a task. It goes through [`login`], and then [`commands`] answers its
//! commands one at a time: [`transport`] carries packets, [`statement`] runs SQL on the session's
//! threads under a [`watchdog`], and [`rows`] encodes the result.

mod columns;
mod commands;
mod connection;
mod errors;
mod local_files;
mod logging;
mod login;
mod prepared_statements;
mod replies;
mod rows;
mod statement;
mod transport;
mod watchdog;
mod wording;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::connection::Connection;
use self::errors::TOO_MANY_CONNECTIONS;
use self::prepared_statements::PreparedStatements;
use self::transport::{Disconnect, Transport};
use crate::Shared;
use crate::hints::WithOption;

/// At least this many clients may be logging in at once.
const MIN_LOGINS: usize = 64;
const MIN_LARGE_PACKETS: usize = 4;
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
        large_packets: Arc::new(Semaphore::new(cores.max(MIN_LARGE_PACKETS))),
        prepared_bytes: Arc::new(Semaphore::new(prepared_bytes.min(Semaphore::MAX_PERMITS))),
    };
    let mut tasks = JoinSet::new();
    // Dropping one of these ends a login. The oldest is evicted, so that clients that connect and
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
        if logins.len() >= shared.limits.max_connections.max(MIN_LOGINS) {
            logins.pop_front();
        }
        let (login, evicted) = oneshot::channel();
        logins.push_back(login);
        tasks.spawn(handle_connection(
            socket,
            address,
            evicted,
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

async fn handle_connection(
    socket: TcpStream,
    address: SocketAddr,
    evicted: oneshot::Receiver<()>,
    shared: Arc<Shared>,
    budgets: Budgets,
) {
    // Both only make the connection better, so it can do without.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    let limits = shared.limits;
    let mut transport = Transport::new(socket, limits.network_timeout, budgets.large_packets);
    let id = shared.processes.next_id();
    let login = tokio::select! {
        login = timeout(limits.login_timeout, login::log_in(&mut transport, &shared, id)) => {
            login.unwrap_or(Err(Disconnect::Silent))
        }
        _ = evicted => Err(Disconnect::Silent),
    };
    let (mut admitted, capabilities) = match login {
        Ok(login) => login,
        Err(disconnect) => return transport.close(disconnect, &shared).await,
    };
    let Some(process) = shared.processes.add(id, address, limits.max_connections) else {
        let message = format!(
            "Too many connections: the limit is {}; close some, or raise ",
            limits.max_connections
        );
        let error = TOO_MANY_CONNECTIONS
            .with_message(message)
            .with_option("max_connections");
        return transport.close(error.into(), &shared).await;
    };
    let prepared = PreparedStatements::new(budgets.prepared_bytes, limits.max_packet_bytes);
    let database = std::mem::take(&mut admitted.database);
    Connection::new(transport, admitted, capabilities, process, shared, prepared)
        .serve(&database)
        .await;
}
