//! Reads a client's commands, and answers them one at a time.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use bytes::{BufMut, Bytes};
use mysql_common::constants::CapabilityFlags as Flags;
use upfuse_syntax::mysql::Outline;
use upfuse_syntax::mysql::packets::{Command, Credentials};

use super::connection::Connection;
use super::errors::{
    ACCESS_DENIED, EMPTY_QUERY, ErrorPacket, SYNTAX, TOO_MANY_COLUMNS, TOO_MANY_PARAMETERS,
    UNKNOWN_COMMAND,
};
use super::rows::Protocol;
use super::transport::{Disconnect, Failure};
use super::{columns, login};

impl Connection {
    /// Answers the login, and then commands until the connection ends.
    pub(super) async fn serve(mut self, database: &[u8]) {
        let Err(disconnect) = self.command_loop(database).await;
        // The session ends first, so that the client cannot outrun its rollback.
        let (transport, shared) = {
            let ending = self;
            (ending.transport, ending.shared)
        };
        transport.close(disconnect, &shared).await;
    }

    async fn command_loop(
        &mut self,
        database: &[u8],
    ) -> Result<std::convert::Infallible, Disconnect> {
        self.finish_login(database).await?;
        loop {
            self.process.set_state("sending");
            tokio::select! {
                biased;
                sent = self.transport.flush() => sent?,
                () = self.process.ended() => return Err(Disconnect::Silent),
            }
            self.process.set_idle(&self.status.database);
            let packet = self.next_packet().await?;
            let result = match Command::decode(&packet) {
                Ok(command) => self.answer(command).await,
                Err(fault) => Err(Failure::Disconnect(fault.into())),
            };
            self.has_more = false;
            match result {
                Ok(()) => {}
                Err(Failure::Error(error)) if error.code == ACCESS_DENIED => {
                    return Err(error.into());
                }
                Err(Failure::Error(error)) => self.transport.send_error(error, &self.shared),
                Err(Failure::Disconnect(disconnect)) => return Err(disconnect),
            }
        }
    }

    /// A transaction that has written may go on during the drain; all else ends here.
    async fn next_packet(&mut self) -> Result<Bytes, Disconnect> {
        let next = async {
            tokio::time::timeout(self.status.idle_timeout, self.transport.await_command())
                .await??;
            self.transport.receive(self.peer.max_packet_bytes).await
        };
        tokio::select! {
            biased;
            () = self.process.ended() => Err(Disconnect::Silent),
            () = self.shared.shutdown.begun(), if !self.has_uncommitted => Err(Disconnect::Silent),
            packet = next => packet,
        }
    }

    async fn answer(&mut self, command: Command) -> Result<(), Failure> {
        match command {
            Command::Quit => return Err(Failure::Disconnect(Disconnect::Silent)),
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
                self.transport
                    .send(|packet| packet.put_slice(text.as_bytes()));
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
                changed.map_err(Failure::Disconnect)?;
            }
            Command::Unknown(code) => {
                let message = format!("the command {code} of MySQL's protocol is not supported");
                return Err(UNKNOWN_COMMAND.with_message(message).into());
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
                () = self.process.ended() => return Err(Failure::Disconnect(Disconnect::Silent)),
                sent = self.transport.flush() => sent.map_err(Failure::Disconnect)?,
            }
        }
    }

    /// More than one statement is an error, unless the client has the capability `for_many`.
    fn outline(&self, text: &[u8], for_many: Flags) -> Result<Outline, ErrorPacket> {
        let outline = Outline::of(text, self.status.quoting);
        if text.trim_ascii().is_empty() {
            return Err(EMPTY_QUERY.with_message("the query was empty"));
        }
        if outline.next.is_some() && !self.capabilities.intersects(for_many) {
            return Err(SYNTAX.with_message(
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
            TOO_MANY_PARAMETERS
                .with_message("a prepared statement can have 65,535 parameters at most")
        })?;
        let fields = self.describe(text.clone(), outline.parameters).await?;
        let column_count = u16::try_from(fields.len())
            .map_err(|_| TOO_MANY_COLUMNS.with_message("the query has too many columns"))?;
        let id = self.prepared.add(&text, parameter_count)?;
        self.transport.send(|packet| {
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
        let mut watchdog = self.start_watchdog(&text);
        let work = self.session.describe(text, parameters);
        let schema = watchdog.during(&mut self.transport, work).await;
        let schema = schema.inspect_err(|failure| self.log(&mut watchdog, Some(failure)))?;
        Ok(schema.map_or_else(Fields::empty, |schema| schema.fields().clone()))
    }

    /// The command-line clients complete names with this.
    async fn list_fields(&mut self, table: &[u8]) -> Result<(), Failure> {
        let table = self.status.quoting.name(&String::from_utf8_lossy(table));
        let query = format!("SELECT * FROM {table}");
        for field in &self.describe(query.into(), 0).await? {
            self.transport.send(|packet| {
                columns::describe(field, packet);
                packet.put_u8(super::rows::TEXT_NULL);
            });
        }
        self.send_end();
        Ok(())
    }

    async fn use_database(&mut self, name: &[u8]) -> Result<(), ErrorPacket> {
        let name = String::from_utf8_lossy(name).into_owned();
        if name != self.status.database {
            self.session.use_database(name).await?;
            self.status = self.session.status();
        }
        Ok(())
    }

    async fn finish_login(&mut self, database: &[u8]) -> Result<(), Disconnect> {
        if !database.is_empty() {
            self.use_database(database).await?;
        }
        self.send_ok(0);
        Ok(())
    }

    async fn change_user(&mut self, credentials: Credentials) -> Result<(), Disconnect> {
        self.reset();
        let (transport, shared) = (&mut self.transport, &self.shared);
        let login = login::authenticate(transport, shared, credentials, None);
        let mut admitted = tokio::time::timeout(shared.limits.login_timeout, login).await??;
        let database = std::mem::take(&mut admitted.database);
        self.change_to(admitted);
        self.finish_login(&database).await
    }
}
