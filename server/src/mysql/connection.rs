//! The state of a client that has logged in.

use std::sync::Arc;

use mysql_common::constants::CapabilityFlags as Flags;
use upfuse_sql::frontend::{ClientSession, Peer, Status};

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
        let peer = peer(admitted, &process, &shared);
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
        }
    }

    /// Goes on as another user, with a new session.
    pub(super) fn change_to(&mut self, admitted: Admitted) {
        self.peer = peer(admitted, &self.process, &self.shared);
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

fn peer(admitted: Admitted, process: &Registration, shared: &Shared) -> Arc<Peer> {
    process.set_user(admitted.login.user());
    Arc::new(Peer {
        id: process.id(),
        login: admitted.login,
        login_collation: admitted.collation,
        max_packet_bytes: shared.limits.max_packet_bytes,
        max_connections: shared.limits.max_connections,
        statement_timeout: shared.limits.statement_timeout,
        files: shared.files.clone(),
        connections: Arc::new(shared.processes.clone()),
    })
}
