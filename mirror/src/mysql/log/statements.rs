//! Finds out which tables a statement wrote, when a client logged it in place of its rows.
//!
//! It wrote those that it names, unless it went through a trigger, a view or a function. Only the
//! catalog shows those, and that is ahead of the log. So the log up to now is searched for DDL that
//! could have removed one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ddl_tracker::DdlTracker;
use crate::mysql::catalog::Catalog;
use crate::mysql::client::{Failure, NO_SUCH_DATABASE, NO_SUCH_TABLE, literal, quoted};
use crate::mysql::ddl::{Access, Dialect, shows_triggers};
use crate::mysql::position::BinlogPosition;
use crate::mysql::schema::TableName;
use crate::mysql::server::{Server, ask_log_end};
use crate::source::Result;

const LOGGED: &str = "a client logged a statement in place of its rows";

pub(super) struct Statements {
    server: Arc<Server>,
    /// What each name has stood for since the last DDL.
    known: BTreeMap<TableName, Object>,
    ahead: Option<DdlTracker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Object {
    /// A table with no trigger. Or nothing, and so a temporary table or an alias.
    Plain,
    Triggered,
    /// A table whose triggers the user may not see.
    MaybeTriggered,
    /// The user may not see what it is.
    Hidden,
    /// A view, or something that has changed since.
    Other,
}

impl Statements {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            known: BTreeMap::new(),
            ahead: None,
        }
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Invalidates all that a statement just after `position` may have written.
    pub fn invalidate(
        &mut self,
        access: &Access,
        catalog: &mut Catalog,
        position: &BinlogPosition,
    ) -> Result<()> {
        if catalog.all().next().is_none() {
            return Ok(());
        }
        match self.indirection(access, catalog, position)? {
            Some(doubt) => catalog.invalidate_all(&format!("{LOGGED}, {doubt}")),
            None => {
                for table in &access.written {
                    catalog.invalidate_followed(table, LOGGED);
                    catalog.invalidate_children(table);
                }
            }
        }
        Ok(())
    }

    /// Why it may have written tables that it does not name.
    fn indirection(
        &mut self,
        access: &Access,
        catalog: &Catalog,
        position: &BinlogPosition,
    ) -> Result<Option<String>> {
        if access.is_opaque {
            return Ok(Some("which may have called a function that writes".into()));
        }
        let hidden = |name: &TableName| {
            format!(
                "and only with GRANT SELECT, TRIGGER ON {}.* can the mirror see where {} leads",
                quoted(&name.database),
                name.table
            )
        };
        let through = |name: &TableName| format!("which may have written through {}", name.path());
        for name in &access.written {
            match self.look_up(name, position)? {
                Object::Plain => {}
                Object::Hidden | Object::MaybeTriggered if is_of_a_tool(name) => {}
                Object::Hidden | Object::MaybeTriggered => return Ok(Some(hidden(name))),
                Object::Triggered | Object::Other => return Ok(Some(through(name))),
            }
        }
        if !access.written.is_empty() && access.written.iter().all(is_of_a_tool) {
            return Ok(None);
        }
        for name in access
            .read
            .iter()
            .filter(|name| catalog.get(name).is_none())
        {
            match self.look_up(name, position)? {
                Object::Hidden => return Ok(Some(hidden(name))),
                Object::Other => return Ok(Some(through(name))),
                _ => {}
            }
        }
        Ok(None)
    }

    fn look_up(&mut self, name: &TableName, position: &BinlogPosition) -> Result<Object> {
        if let Some(&object) = self.known.get(name) {
            return Ok(object);
        }
        let server = &self.server;
        let mut client = server.connect_to_current()?;
        let mut object = match client.query(&format!("SHOW CREATE TABLE {}", name.path())) {
            Err(failure) if failure.lacks_privilege() => Object::Hidden,
            Err(failure) if failure.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE]) => Object::Plain,
            Ok(shown) if !shown.named("Table").is_empty() => {
                let grants: Vec<_> = client
                    .query("SHOW GRANTS")?
                    .pairs()
                    .map(|it| it.0)
                    .collect();
                let triggers = client.query(&format!(
                    "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = {} \
                     AND event_object_table = {}",
                    literal(&name.database),
                    literal(&name.table)
                ))?;
                match shows_triggers(&grants, name, &Dialect::plain(&server.scope, "")) {
                    _ if !triggers.rows.is_empty() => Object::Triggered,
                    true => Object::Plain,
                    false => Object::MaybeTriggered,
                }
            }
            Err(broken @ Failure::Broken(_)) => return Err(broken.into()),
            _ => Object::Other,
        };
        if object != Object::Hidden && !is_of_a_tool(name) {
            let end = ask_log_end(&mut client)?.order();
            self.ahead.take_if(|ahead| ahead.order() < position.order());
            let start = || DdlTracker::new(server.clone(), position.clone());
            let ahead = self.ahead.get_or_insert_with(start);
            ahead.read_until(end)?;
            ahead.close();
            if ahead.may_have_lost_code(name, position.order()) {
                object = Object::Other;
            }
        }
        self.known.insert(name.clone(), object);
        Ok(object)
    }
}

/// The server's own tables, which can have no triggers and where RDS writes its heartbeat, and the
/// one that pt-table-checksum makes for its results.
fn is_of_a_tool(name: &TableName) -> bool {
    name.database == "mysql" || (&*name.database, &*name.table) == ("percona", "checksums")
}
