//! Holds a session to the rights that its user has now, whichever commit its statements read.

use upfuse_storage::{Scope, TableName};
use upfuse_syntax::{Privileges, Statement};

use super::state::State;
use crate::error::Result;
use crate::statements::{self, Needs};

impl State {
    /// Comes before all else that a session is asked to do.
    pub(super) fn load_rights(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            self.uncommitted_needs.get_mut().clear();
        }
        if let Some(client) = &self.settings.client {
            self.settings.rights = client.peer.login.rights(&self.database.storage)?;
        }
        Ok(())
    }

    pub(super) fn authorize(&mut self, statement: &Statement) -> Result<()> {
        let needs = statements::authorize(&self.settings, statement)?;
        if statement.writes() && self.transaction.is_some() {
            self.note_needs(needs);
        }
        // A plan shows the tables under a view, and counts the rows that the view hides.
        if is_explain(statement) {
            self.settings.rights.views_lend = false;
        }
        Ok(())
    }

    /// The open transaction has advanced streams by these names.
    pub(super) fn note_consumed(&self, names: Vec<TableName>) {
        let names = names.into_iter();
        self.note_needs(
            names
                .map(|name| (Privileges::DELETE, Scope::Table(name)))
                .collect(),
        );
    }

    fn note_needs(&self, needs: Needs) {
        let mut noted = self.uncommitted_needs.borrow_mut();
        for need in needs {
            if !noted.contains(&need) {
                noted.push(need);
            }
        }
    }

    /// A write takes effect at its commit, so its user must still have the right to it then.
    pub(super) fn authorize_commit(&mut self) -> Result<()> {
        let mut needs = self.uncommitted_needs.get_mut().drain(..);
        let rights = &self.settings.rights;
        let allowed = needs.try_for_each(|(privileges, scope)| rights.require(privileges, &scope));
        allowed.map_err(|failure| failure.with_text(", so the transaction was rolled back"))
    }
}

fn is_explain(statement: &Statement) -> bool {
    match statement {
        Statement::AsOf { statement, .. } => is_explain(statement),
        statement => matches!(statement, Statement::Explain { .. }),
    }
}
