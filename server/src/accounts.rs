//! Checks that a client knows the password of root, or of a stored user.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use upfuse_sql::Database;
use upfuse_sql::frontend::{Method, PasswordHash, Verifier, storage};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind, Result, User};

/// Far more than there are users at a time. Only changes of passwords fill it.
const MAX_REMEMBERED: usize = 16_384;

/// The stored users, as far as logins need them.
pub(super) struct Accounts {
    database: Database,
    /// By the hash that each came from, so that only a user's first login is slow.
    verifiers: Mutex<HashMap<(String, Method), Verifier>>,
    /// One slow hash at a time, so that wrong passwords cannot take every core.
    hashing: Arc<Semaphore>,
}

/// Whom a client says it is. One that does not exist is treated as one with another password.
pub(super) struct Claim {
    pub name: String,
    pub user: Option<User>,
}

impl Accounts {
    pub(super) fn new(database: Database) -> Self {
        Self {
            database,
            verifiers: Mutex::default(),
            hashing: Arc::new(Semaphore::new(1)),
        }
    }

    /// Looks in the newest commit, which another server may have made.
    pub(super) async fn claim(&self, name: &[u8]) -> Result<Claim> {
        let (database, name) = (
            self.database.clone(),
            String::from_utf8_lossy(name).into_owned(),
        );
        blocking(move || {
            let user = newest(&database)?.user(&name);
            Ok(Claim { name, user })
        })
        .await?
    }

    pub(super) async fn are_any(&self) -> Result<bool> {
        let database = self.database.clone();
        blocking(move || Ok(newest(&database)?.has_users())).await?
    }

    /// The verifier of the user's present password, if an earlier login has unmasked it.
    pub(super) fn remembered(&self, claim: &Claim, method: Method) -> Option<Verifier> {
        let key = (claim.user.as_ref()?.password_hash.clone(), method);
        lock(&self.verifiers).get(&key).cloned()
    }

    /// The verifier, if `answer` is right for the user's fixed challenge. A wrong answer takes the
    /// same time for any name.
    pub(super) async fn unmask(
        &self,
        claim: &Claim,
        method: Method,
        answer: Vec<u8>,
    ) -> Result<Option<Verifier>> {
        let challenge = PasswordHash::challenge(&claim.name);
        let known =
            || (self.remembered(claim, method)).filter(|it| it.accepts(&challenge, &answer));
        if let Some(verifier) = known() {
            return Ok(Some(verifier));
        }
        let permit = self.hashing.clone().acquire_owned().await;
        // A pool opens many connections at once, and the first has done the work for all.
        if let Some(verifier) = known() {
            return Ok(Some(verifier));
        }
        let stored = claim.user.as_ref().map(|user| user.password_hash.clone());
        let hash = (stored.as_deref()).map_or_else(PasswordHash::of_nobody, PasswordHash::read);
        let name = claim.name.clone();
        // The work holds the permit, since it goes on when its client hangs up.
        let work = move || (hash.unmask(&name, method, &answer), permit);
        let (verifier, _permit) = blocking(work).await?;
        if let (Some(stored), Some(verifier)) = (stored, &verifier) {
            let mut verifiers = lock(&self.verifiers);
            if verifiers.len() >= MAX_REMEMBERED {
                verifiers.clear();
            }
            verifiers.insert((stored, method), verifier.clone());
        }
        Ok(verifier)
    }

    /// For a client that sends the password itself.
    pub(super) async fn has_password(&self, claim: &Claim, password: &[u8]) -> Result<bool> {
        let answer = Method::Native.answer(password, &PasswordHash::challenge(&claim.name));
        Ok(self.unmask(claim, Method::Native, answer).await?.is_some())
    }
}

/// While storage is down, the last users that were read still let Prometheus in to learn of it. No
/// statement of theirs runs then.
fn newest(database: &Database) -> Result<Transaction> {
    let storage = storage(database);
    storage.begin().or_else(|_| storage.begin_at_known_commit())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let failed = |error| Error::new(ErrorKind::Internal, format!("internal error: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
