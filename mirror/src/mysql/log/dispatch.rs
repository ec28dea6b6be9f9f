//! Turns one committed event into rows, or into a change to the catalog.

use upfuse_storage::{Error, ErrorKind};

use super::mapped::Mapped;
use super::query::Query;
use super::rows::RowsEvent;
use super::table_map::TABLE_ID_BYTES;
use super::transactions::Transactions;
use super::{Binlog, event};
use crate::mysql::bytes::{Bytes, Malformed};
use crate::mysql::ddl::{Body, Statement};
use crate::source::{Changes, Fault, Result, RowKind};

impl Binlog {
    /// Returns whether rows were added.
    pub(super) fn take_event(&mut self, changes: &mut Changes) -> Result<bool> {
        let event = &self.transactions.event;
        if let Some(rows) = RowsEvent::read(event)? {
            let may_replace = self.server.scope.is_mariadb && self.may_hide_defaults(&rows);
            if rows.ends_statement {
                self.annotation.clear();
            }
            let mapped = match self.mapped.get(&rows.table_id) {
                // MariaDB can end a statement with such an event.
                None if rows.is_empty() => return Ok(false),
                mapped => mapped.ok_or(Malformed)?,
            };
            let acts = rows.cascades && mapped.acts_on(rows.kind);
            let Some(decoder) = &mapped.decoder else {
                if acts {
                    self.catalog.invalidate_children(&mapped.name);
                }
                return Ok(false);
            };
            if may_replace {
                let reason = "a client may have replaced a row and logged only part of it \
                              (binlog_row_image)";
                self.catalog.invalidate(&mapped.name, reason);
                return Ok(false);
            }
            if !self.touched.contains(&rows.table_id) {
                self.touched.push(rows.table_id);
            }
            match decoder.decode(&rows, changes, &mut self.buffers) {
                Ok(Some(reason)) => self.catalog.invalidate(&mapped.name, reason),
                Ok(None) if acts && !self.server.scope.is_mariadb => {
                    self.orphans.add(
                        decoder,
                        event,
                        rows.kind == RowKind::Before,
                        &self.transactions.position,
                    );
                }
                Ok(None) => {}
                Err(Fault::Block(block)) => {
                    changes.discard(decoder.table());
                    self.catalog.block(&mapped.name, block);
                }
                Err(fault) => return Err(fault),
            }
            return Ok(true);
        }
        if event.code() == event::TABLE_MAP {
            self.map_table()?;
        } else if event.code() == event::ANNOTATION {
            self.annotation.set(event.body());
        } else if Query::is(event) {
            self.take_statement()?;
        } else {
            let (code, position) = (event.code(), self.transactions.position.text());
            let message = format!(
                "the source's log has an event of type {code} after {position}, which this version of \
                 upfuse does not know"
            );
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        Ok(false)
    }

    fn take_statement(&mut self) -> Result<()> {
        let Transactions {
            event, position, ..
        } = &self.transactions;
        let (statement, dialect) = Query::read(event)?.statement(&self.server.scope, &self.locale);
        if let Statement::Write(access)
        | Statement::Create {
            body: Body::Filled(access),
            ..
        } = &statement
        {
            self.statements
                .invalidate(access, &mut self.catalog, position)?;
        }
        if !matches!(statement, Statement::Write(_)) {
            self.statements.forget();
            self.has_had_ddl = true;
        }
        self.catalog.apply(statement, &dialect);
        Ok(())
    }

    /// Whether the columns that an update lacks may have changed all the same.
    fn may_hide_defaults(&self, rows: &RowsEvent) -> bool {
        let name_of = |id| self.mapped.get(&id).map(|mapped| &mapped.name);
        self.mapped.get(&rows.table_id).is_some_and(|mapped| {
            (mapped.decoder.as_ref()).is_some_and(|decoder| decoder.lacks_new_values(rows))
                && !(self.annotation).only_updates(&mapped.name, &self.server.scope, name_of)
        })
    }

    fn map_table(&mut self) -> Result<()> {
        let event = &self.transactions.event;
        let id = Bytes(event.body()).integer(TABLE_ID_BYTES)?;
        self.annotation.add_table(id);
        if (self.mapped.get(&id)).is_none_or(|mapped| mapped.event != event.body()) {
            let mapped = Mapped::new(event, &mut self.catalog)?;
            self.mapped.insert(id, mapped);
        }
        Ok(())
    }
}
