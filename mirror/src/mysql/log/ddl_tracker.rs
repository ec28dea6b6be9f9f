//! Tells the copy which tables a statement has changed since its snapshot.
//!
//! A snapshot covers rows, but not names: after two tables or two columns have swapped theirs, the
//! server answers with the other one's rows and no error. Only the log shows that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::query::{Locale, Query};
use super::transactions::{Step, Transactions};
use crate::mysql::ddl::Statement;
use crate::mysql::position::BinlogPosition;
use crate::mysql::server::Server;
use crate::source::{Fault, Result};

pub(in crate::mysql) struct DdlTracker {
    server: Arc<Server>,
    /// How far the log has been read. It is opened only once it has moved on.
    position: BinlogPosition,
    log: Option<(Transactions, Locale)>,
    /// Folded names.
    changed: HashSet<String>,
    is_database_dropped: bool,
}

impl DdlTracker {
    pub fn new(server: Arc<Server>, position: BinlogPosition) -> Self {
        Self {
            server,
            position,
            log: None,
            changed: HashSet::new(),
            is_database_dropped: false,
        }
    }

    pub fn has_changed(&mut self, table: &str, before_order: u64) -> Result<bool> {
        let was_open = self.log.is_some();
        match self.read_until(before_order) {
            // The server drops a reader that has not read for long.
            Err(Fault::Unreachable(_)) if was_open => self.read_until(before_order)?,
            outcome => outcome?,
        }
        Ok(self.is_database_dropped || self.changed.contains(&self.server.scope.fold(table)))
    }

    fn read_until(&mut self, order: u64) -> Result<()> {
        if self.position.order() >= order {
            return Ok(());
        }
        let (server, scope) = (&self.server, &self.server.scope);
        let (mut log, locale) = match self.log.take() {
            Some(open) => open,
            None => (
                Transactions::open(server, self.position.clone(), Vec::new())?,
                Locale::read(&mut server.connect()?)?,
            ),
        };
        while log.position.order() < order {
            let step = log.next(Duration::from_secs(1))?;
            if !matches!(step, Some(Step::Event)) || !Query::is(&log.event) {
                continue;
            }
            let (statement, _) = Query::read(&log.event)?.statement(scope, &locale);
            if let Statement::Database { name, drops, .. } = &statement {
                self.is_database_dropped |= *drops && scope.is_ours(name);
            }
            let (old, new) = statement.tables();
            let ours = (old.iter().chain(&new)).filter(|name| scope.is_ours(&name.database));
            self.changed
                .extend(ours.map(|name| scope.fold(&name.table)));
        }
        self.position = log.position.clone();
        self.log = Some((log, locale));
        Ok(())
    }
}
