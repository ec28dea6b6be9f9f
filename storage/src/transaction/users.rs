//! Reading and changing users.

use super::Transaction;
use crate::format::user::User;
use crate::{Error, Result};

impl Transaction {
    /// The user of this name, if there is one.
    pub fn user(&self, name: &str) -> Option<User> {
        self.draft().catalog.users.get(&name.to_owned()).cloned()
    }

    /// All users, by name.
    pub fn users(&self) -> Vec<User> {
        self.draft().catalog.users.values().cloned().collect()
    }

    /// Whether there is any user.
    pub fn has_users(&self) -> bool {
        self.draft().catalog.users.values().next().is_some()
    }

    /// Adds or replaces a user. The commit is a conflict if another writer changes that user first.
    pub fn put_user(&self, user: User) -> Result<()> {
        self.change_user(user.name.clone(), Some(user))
    }

    /// Removes a user, with the same conflict.
    pub fn drop_user(&self, name: &str) -> Result<()> {
        self.change_user(name.to_owned(), None)
    }

    fn change_user(&self, name: String, to: Option<User>) -> Result<()> {
        let seen = self.user(&name);
        self.run(move |draft| {
            if draft.catalog.users.get(&name) != seen.as_ref() {
                let cause = format!("another writer changed user {name} meanwhile");
                return Err(Error::conflict_because(cause));
            }
            match &to {
                _ if to == seen => {}
                Some(user) => draft.catalog_mut().users.insert(name.clone(), user.clone()),
                None => draft.catalog_mut().users.remove(&name),
            }
            Ok(())
        })
    }
}
