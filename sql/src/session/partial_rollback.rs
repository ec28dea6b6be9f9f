//! SAVEPOINT, and the statements that go back to one or forget it.

use super::state::State;
use crate::error::{Result, invalid, not_found, unsupported};

/// Each keeps a list of the transaction's statements.
const MAX_SAVEPOINTS: usize = 1000;

impl State {
    /// As in MySQL, one outside a transaction ends with its statement.
    pub(super) fn set_savepoint(&mut self, name: &str) -> Result<()> {
        let Some(transaction) = &self.transaction else {
            return Ok(());
        };
        // Going back would also go back to an older commit.
        if (self.settings.client.as_ref()).is_some_and(|client| client.reads_committed) {
            return Err(unsupported(
                "SAVEPOINT is not supported under READ COMMITTED; use REPEATABLE READ",
            ));
        }
        let (name, savepoints) = (name.to_lowercase(), &mut self.marks.savepoints);
        savepoints.retain(|(other, _)| *other != name);
        if savepoints.len() == MAX_SAVEPOINTS {
            return Err(invalid(format!(
                "a transaction has at most {MAX_SAVEPOINTS} savepoints; RELEASE some"
            )));
        }
        let temporary = self.settings.temporary.savepoint();
        savepoints.push((name, (transaction.savepoint(), temporary)));
        Ok(())
    }

    /// The savepoint stays, and later ones go.
    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let position = self.savepoint_position(name)?;
        self.marks.savepoints.truncate(position + 1);
        if let Some(transaction) = &self.transaction {
            let (stored, temporary) = &self.marks.savepoints[position].1;
            transaction.restore(stored.clone());
            self.settings.temporary.restore(temporary);
        }
        Ok(())
    }

    pub(super) fn release_savepoint(&mut self, name: &str) -> Result<()> {
        let position = self.savepoint_position(name)?;
        self.marks.savepoints.truncate(position);
        Ok(())
    }

    fn savepoint_position(&self, name: &str) -> Result<usize> {
        let (wanted, mut savepoints) = (name.to_lowercase(), self.marks.savepoints.iter());
        let position = savepoints.position(|(other, _)| *other == wanted);
        position.ok_or_else(|| not_found(format!("SAVEPOINT {name:.80} does not exist")))
    }
}
