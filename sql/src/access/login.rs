//! The user of a connection, for as long as the password that it gave is that user's.

use std::sync::Mutex;

use upfuse_storage::error::Detail;
use upfuse_storage::util::lock;
use upfuse_storage::{Database, User};

use super::rights::{ROOT, Rights};
use crate::error::{Result, invalid};

/// Who has logged in.
pub struct Login {
    user: String,
    /// The hash that it logged in against, and any that it is setting itself. No hash recurs, so a
    /// new user of the same name is somebody else. `None` for root.
    password_hashes: Option<Mutex<Vec<String>>>,
}

impl Login {
    /// For a client that has proved the server's own password.
    pub fn root() -> Self {
        Self {
            user: ROOT.to_owned(),
            password_hashes: None,
        }
    }

    /// For a client that has proved the password of `user`.
    pub fn of(user: &User) -> Self {
        Self {
            user: user.name.clone(),
            password_hashes: Some(Mutex::new(vec![user.password_hash.clone()])),
        }
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// That of the user's password, as of the last statement. `None` for root.
    pub fn password_hash(&self) -> Option<String> {
        lock(self.password_hashes.as_ref()?).first().cloned()
    }

    /// The user's rights in the newest commit, whichever process made it.
    pub(crate) fn rights(&self, storage: &Database) -> Result<Rights> {
        let Some(hashes) = &self.password_hashes else {
            return Ok(Rights::ALL);
        };
        let (user, mut hashes) = (storage.begin()?.user(&self.user), lock(hashes));
        match user.filter(|user| hashes.contains(&user.password_hash)) {
            Some(user) => {
                hashes.retain(|hash| *hash == user.password_hash);
                Ok(Rights::of(user))
            }
            None => Err(invalid(format!(
                "Access denied for user '{}': the user was dropped or has a new password",
                self.user
            ))
            .with_detail(Detail::LoginEnded)),
        }
    }

    /// Lets the connection that changes its own password go on.
    pub(crate) fn expect_hash(&self, hash: &str) {
        if let Some(hashes) = &self.password_hashes {
            lock(hashes).push(hash.to_owned());
        }
    }
}
