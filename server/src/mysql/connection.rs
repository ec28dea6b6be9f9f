//! The state of a client that has logged in.

use std::sync::Arc;

use mysql_common::constants::CapabilityFlags as Flags;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use upfuse_sql::frontend::{ClientSession, FileRequest, Peer, Status};

use super::login::Admitted;
use super::prepared_statements::PreparedStatements;
use super::transport::Transport;
use crate::Shared;
use crate::processes::Registration;

pub(super) struct Connection {
    pub transport: Transport,
    pub capabilities: Flags,
    pub session: ClientSession,
    /// As of the last statement.
    pub status: Status,
    /// Declared after the session, so that its transaction is over when it leaves the list.
    pub process: Registration,
    /// Whether more results of this query will follow the current one.
    pub has_more: bool,
    /// Whether the open transaction has written.
    pub has_uncommitted: bool,
    pub shared: Arc<Shared>,
    pub peer: Arc<Peer>,
    pub prepared: PreparedStatements,
    /// From the session's LOAD DATA LOCAL.
    pub file_requests: UnboundedReceiver<FileRequest>,
}

impl Connection {
    pub(super) fn new(
        transport: Transport,
        admitted: Admitted,
        capabilities: Flags,
        process: Registration,
        shared: Arc<Shared>,
        prepared: PreparedStatements,
    ) -> Self {
        let (requests, file_requests) = unbounded_channel();
        let sends_files = capabilities.contains(Flags::CLIENT_LOCAL_FILES);
        let peer = peer(admitted, &process, &shared, sends_files.then_some(requests));
        let session = ClientSession::new(shared.database.session(), peer.clone());
        Self {
            transport,
            capabilities,
            status: session.status(),
            session,
            process,
            has_more: false,
            has_uncommitted: false,
            shared,
            peer,
            prepared,
            file_requests,
        }
    }

    /// Goes on as another user, with a new session.
    pub(super) fn change_to(&mut self, admitted: Admitted) {
        let file_requests = self.peer.file_requests.clone();
        self.peer = peer(admitted, &self.process, &self.shared, file_requests);
        self.reset();
    }

    /// Rolls back, and forgets settings, variables and prepared statements.
    pub(super) fn reset(&mut self) {
        self.session = ClientSession::new(self.shared.database.session(), self.peer.clone());
        self.status = self.session.status();
        self.has_uncommitted = false;
        self.prepared.close_all();
    }
}

fn peer(
    admitted: Admitted,
    process: &Registration,
    shared: &Shared,
    file_requests: Option<UnboundedSender<FileRequest>>,
) -> Arc<Peer> {
    process.set_user(admitted.login.user());
    Arc::new(Peer {
        id: process.id(),
        login: admitted.login,
        login_collation: admitted.collation,
        max_packet_bytes: shared.limits.max_packet_bytes,
        max_connections: shared.limits.max_connections,
        statement_timeout: shared.limits.statement_timeout,
        files: shared.files.clone(),
        file_requests,
        connections: Arc::new(shared.processes.clone()),
    })
}
