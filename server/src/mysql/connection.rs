//! A client that has logged in, and its commands.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use bytes::{BufMut, Bytes};
use mysql_common::constants::CapabilityFlags as Flags;
use upfuse_sql::client::Peer;
use upfuse_sql::{Session, Status};
use upfuse_syntax::mysql::Outline;

use super::decode::{Command, Credentials};
use super::errors::{
    EMPTY_QUERY, Refusal, SYNTAX, TOO_MANY_COLUMNS, TOO_MANY_PARAMETERS, UNKNOWN_COMMAND,
};
use super::link::{Hangup, Link};
use super::prepared::PreparedStatements;
use super::rows::Protocol;
use super::statement::Failure;
use super::{columns, login};
use crate::Shared;
use crate::processes::Listed;

pub(super) struct Connection {
    pub link: Link,
    pub capabilities: Flags,
    pub session: Session,
    /// As of the last statement.
    pub status: Status,
    /// Declared after the session, so that its transaction is over when it leaves the list.
    pub process: Listed,
    /// Whether more results of this query will follow the current one.
    pub has_more: bool,
    /// Whether the open transaction has written.
    pub has_uncommitted: bool,
    pub shared: Arc<Shared>,
    peer: Arc<Peer>,
    prepared: PreparedStatements,
}

impl Connection {
    pub(super) fn new(
        link: Link,
        login: &super::login::Login,
        process: Listed,
        shared: Arc<Shared>,
        prepared: PreparedStatements,
    ) -> Self {
        let peer = Arc::new(Peer {
            id: process.id(),
            user: crate::USER,
            login_collation: login.collation.clone(),
            max_packet_bytes: shared.limits.max_packet_bytes,
            max_connections: shared.limits.max_connections,
            statement_timeout: shared.limits.statement_timeout,
            files: shared.files.clone(),
            connections: Arc::new(shared.processes.clone()),
        });
        let session = Session::for_client(&shared.database, peer.clone());
        Self {
            link,
            capabilities: login.capabilities,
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

    /// Answers the login, and then commands until the connection ends.
    pub(super) async fn serve(mut self, database: &[u8]) {
        let Err(hangup) = self.converse(database).await;
        let link = {
            let ending = self;
            ending.link
        };
        link.hang_up(hangup).await;
    }

    async fn converse(&mut self, database: &[u8]) -> Result<std::convert::Infallible, Hangup> {
        self.welcome(database).await?;
        loop {
            self.process.set_state("sending");
            tokio::select! {
                biased;
                sent = self.link.flush() => sent?,
                () = self.process.ended() => return Err(Hangup::Silent),
            }
            self.process.rest(&self.status.database);
            let packet = self.next_packet().await?;
            let result = match Command::decode(&packet) {
                Ok(command) => self.answer(command).await,
                Err(fault) => Err(Failure::Hangup(fault.into())),
            };
            self.has_more = false;
            match result {
                Ok(()) => {}
                Err(Failure::Refused(refusal)) => {
                    let message = self.peer.files.without_root(&refusal.message);
                    self.link.send_error(&refusal.code.because(message));
                }
                Err(Failure::Hangup(hangup)) => return Err(hangup),
            }
        }
    }

    /// A transaction that has written may go on during the drain; all else ends here.
    async fn next_packet(&mut self) -> Result<Bytes, Hangup> {
        let next = async {
            tokio::time::timeout(self.status.idle_timeout, self.link.await_command()).await??;
            self.link.receive(self.peer.max_packet_bytes).await
        };
        tokio::select! {
            biased;
            () = self.process.ended() => Err(Hangup::Silent),
            () = self.shared.shutdown.begun(), if !self.has_uncommitted => Err(Hangup::Silent),
            packet = next => packet,
        }
    }

    async fn answer(&mut self, command: Command) -> Result<(), Failure> {
        match command {
            Command::Quit => return Err(Failure::Hangup(Hangup::Silent)),
            Command::Query(text) => self.query(text).await?,
            Command::Prepare(text) => self.prepare(text).await?,
            Command::Execute {
                statement,
                parameters,
            } => {
                let (text, values) = self.prepared.bind(statement, &parameters)?;
                self.run_statement(text, values, Protocol::Binary).await?;
            }
            Command::LongData {
                statement,
                position,
                data,
            } => self.prepared.append(statement, position, &data),
            Command::Close(statement) => self.prepared.close(statement),
            Command::Reset(statement) => {
                self.prepared.reset(statement)?;
                self.send_ok(0);
            }
            Command::Ping => self.send_ok(0),
            Command::UseDatabase(name) => {
                self.use_database(&name).await?;
                self.send_ok(0);
            }
            Command::ListFields(table) => self.list_fields(&table).await?,
            Command::Statistics => {
                let text = self.shared.processes.statistics();
                self.link.send(|packet| packet.put_slice(text.as_bytes()));
            }
            Command::Kill(id) => self.query(format!("KILL {id}").into()).await?,
            Command::AllowManyStatements(allow) => {
                self.capabilities.set(Flags::CLIENT_MULTI_STATEMENTS, allow);
                self.send_end();
            }
            Command::ResetConnection => {
                let database = self.status.database.clone();
                self.reset();
                // The database may have been dropped, which is no reason to fail.
                let _ = self.use_database(database.as_bytes()).await;
                self.send_ok(0);
            }
            Command::ChangeUser(credentials) => {
                let changed = self.change_user(credentials).await;
                changed.map_err(Failure::Hangup)?;
            }
            Command::Unknown(code) => {
                let message = format!("the command {code} of MySQL's protocol is not supported");
                return Err(UNKNOWN_COMMAND.because(message).into());
            }
        }
        Ok(())
    }

    /// Statements are found one at a time, because each may change what quotes mean in the next.
    async fn query(&mut self, mut text: Bytes) -> Result<(), Failure> {
        loop {
            let outline = self.outline(&text, Flags::CLIENT_MULTI_STATEMENTS)?;
            self.has_more = outline.next.is_some();
            if outline.is_blank {
                self.send_ok(0);
            } else {
                let statement = text.slice(..outline.length);
                self.run_statement(statement, Vec::new(), Protocol::Text)
                    .await?;
            }
            let Some(next) = outline.next else {
                return Ok(());
            };
            text = text.slice(next..);
            tokio::select! {
                biased;
                () = self.process.ended() => return Err(Failure::Hangup(Hangup::Silent)),
                sent = self.link.flush() => sent.map_err(Failure::Hangup)?,
            }
        }
    }

    /// More than one statement is an error, unless the client has the capability `for_many`.
    fn outline(&self, text: &[u8], for_many: Flags) -> Result<Outline, Refusal> {
        let outline = Outline::of(text, self.status.quoting);
        if text.trim_ascii().is_empty() {
            return Err(EMPTY_QUERY.because("the query was empty"));
        }
        if outline.next.is_some() && !self.capabilities.intersects(for_many) {
            return Err(SYNTAX.because(
                "syntax error: expected one statement; several need a text query, from a client \
                 that has multiple statements turned on",
            ));
        }
        Ok(outline)
    }

    async fn prepare(&mut self, text: Bytes) -> Result<(), Failure> {
        let outline = self.outline(&text, Flags::empty())?;
        let text = text.slice(..outline.length);
        let parameter_count = u16::try_from(outline.parameters).map_err(|_| {
            TOO_MANY_PARAMETERS.because("a prepared statement can have 65,535 parameters at most")
        })?;
        let fields = self.describe(text.clone(), outline.parameters).await?;
        let column_count = u16::try_from(fields.len())
            .map_err(|_| TOO_MANY_COLUMNS.because("the query has too many columns"))?;
        let id = self.prepared.add(&text, parameter_count)?;
        self.link.send(|packet| {
            packet.put_u8(0);
            packet.put_u32_le(id);
            packet.put_u16_le(column_count);
            packet.put_u16_le(parameter_count);
            packet.put_slice(&[0; 3]);
        });
        let parameter = Arc::new(Field::new("?", DataType::Utf8View, true));
        self.send_columns(&vec![parameter; outline.parameters].into());
        self.send_columns(&fields);
        Ok(())
    }

    async fn describe(&mut self, text: Bytes, parameters: usize) -> Result<Fields, Failure> {
        let mut watch = self.watch(&text);
        let work = self.session.describe_mysql(text, parameters);
        let schema = watch.during(&mut self.link, work).await?;
        Ok(schema.map_or_else(Fields::empty, |schema| schema.fields().clone()))
    }

    /// The command-line clients complete names with this.
    async fn list_fields(&mut self, table: &[u8]) -> Result<(), Failure> {
        let table = self.status.quoting.name(&String::from_utf8_lossy(table));
        let query = format!("SELECT * FROM {table}");
        for field in &self.describe(query.into(), 0).await? {
            self.link.send(|packet| {
                columns::describe(field, packet);
                packet.put_u8(super::rows::TEXT_NULL);
            });
        }
        self.send_end();
        Ok(())
    }

    async fn use_database(&mut self, name: &[u8]) -> Result<(), Refusal> {
        let name = String::from_utf8_lossy(name).into_owned();
        if name != self.status.database {
            self.session.use_database(name).await?;
            self.status = self.session.status();
        }
        Ok(())
    }

    async fn welcome(&mut self, database: &[u8]) -> Result<(), Hangup> {
        if !database.is_empty() {
            self.use_database(database).await?;
        }
        self.send_ok(0);
        Ok(())
    }

    async fn change_user(&mut self, credentials: Credentials) -> Result<(), Hangup> {
        self.reset();
        let (link, shared) = (&mut self.link, &self.shared);
        let login = login::authenticate(link, shared, credentials, None);
        let database = tokio::time::timeout(shared.limits.login_timeout, login).await??;
        self.welcome(&database).await
    }

    /// Rolls back, and forgets settings, variables and prepared statements.
    fn reset(&mut self) {
        self.session = Session::for_client(&self.shared.database, self.peer.clone());
        self.status = self.session.status();
        self.has_uncommitted = false;
        self.prepared.close_all();
    }
}
