//! Reads the log only to learn which tables a statement has changed since some position.
//!
//! A snapshot covers rows, but not names: after two tables or two columns have swapped theirs, the
//! server answers with the other one's rows and no error. Only the log shows that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::query::{Locale, Query};
use super::transactions::{PATIENTLY, Step, Transactions};
use crate::mysql::ddl::Statement;
use crate::mysql::position::BinlogPosition;
use crate::mysql::schema::TableName;
use crate::mysql::server::Server;
use crate::source::{Fault, Result};

/// It knows each change by the order at which its transaction began.
pub(in crate::mysql) struct DdlTracker {
    server: Arc<Server>,
    /// How far the log has been read. It is opened only once it has moved on.
    position: BinlogPosition,
    log: Option<Transactions>,
    locale: Option<Locale>,
    /// How many transactions have been read.
    pub transactions: u64,
    tables: BTreeMap<TableName, u64>,
    /// Those whose name may have passed to another table.
    names: BTreeMap<TableName, u64>,
    databases: BTreeMap<String, u64>,
    code: Option<u64>,
}

impl DdlTracker {
    pub fn new(server: Arc<Server>, position: BinlogPosition) -> Self {
        Self {
            server,
            position,
            log: None,
            locale: None,
            transactions: 0,
            tables: BTreeMap::new(),
            names: BTreeMap::new(),
            databases: BTreeMap::new(),
            code: None,
        }
    }

    pub fn order(&self) -> u64 {
        self.position.order()
    }

    /// Whether it or its database has changed since `order`, as far as the log has been read.
    pub fn has_changed(&self, table: &TableName, order: u64) -> bool {
        self.tables.get(&self.server.scope.key(table)) >= Some(&order)
            || self.has_database_changed(&table.database, order)
    }

    pub fn has_database_changed(&self, database: &str, order: u64) -> bool {
        self.databases.get(&self.server.scope.fold(database)) >= Some(&order)
    }

    /// Whether the name may have stood for a view, or had a trigger, at `order` and no longer does.
    pub fn may_have_lost_code(&self, table: &TableName, order: u64) -> bool {
        self.code >= Some(order)
            || self.names.get(&self.server.scope.key(table)) >= Some(&order)
            || self.has_database_changed(&table.database, order)
    }

    pub fn close(&mut self) {
        self.log = None;
    }

    pub fn read_until(&mut self, order: u64) -> Result<()> {
        let was_open = self.log.is_some();
        match self.try_read_until(order) {
            // The server drops a reader that has not read for long.
            Err(Fault::Unreachable(_)) if was_open => self.try_read_until(order),
            outcome => outcome,
        }
    }

    fn try_read_until(&mut self, order: u64) -> Result<()> {
        if self.order() >= order {
            return Ok(());
        }
        let (server, scope) = (&self.server, &self.server.scope);
        let open = || Transactions::open(server, self.position.clone());
        let mut log = self.log.take().map_or_else(open, Ok)?;
        let count = log.count;
        while log.position.order() < order {
            let step = log.next(PATIENTLY)?;
            if !matches!(step, Some(Step::Event)) || !Query::is(&log.event) {
                continue;
            }
            let locale = match &mut self.locale {
                Some(locale) => locale,
                unread => unread.insert(Locale::read(&mut server.connect()?)?),
            };
            let (statement, _) = Query::read(&log.event)?.statement(scope, locale);
            let start = log.position.order();
            match &statement {
                Statement::Database {
                    name,
                    may_exist: false,
                    ..
                } => {
                    self.databases.insert(scope.fold(name), start);
                }
                Statement::DropsCode => self.code = Some(start),
                _ => {}
            }
            let (old, new) = statement.tables();
            let changed = old.iter().chain(&new).map(|name| (scope.key(name), start));
            if !new.is_empty() || matches!(statement, Statement::Drop(_)) {
                self.names.extend(changed.clone());
            }
            self.tables.extend(changed);
        }
        self.transactions += log.count - count;
        self.position = log.position.clone();
        self.log = Some(log);
        Ok(())
    }
}
