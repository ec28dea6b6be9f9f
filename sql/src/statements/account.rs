//! Statements about users and their grants.

use arrow::array::RecordBatch;
use upfuse_storage::error::Detail;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{ErrorKind, Grant, Scope, User};
use upfuse_syntax::{Account, AccountChange, GrantList, Level, Password, Privileges};

use crate::access::{PasswordHash, ROOT, Rights, shown_scope};
use crate::context::Context;
use crate::error::{Failure, Result, failure, invalid, not_found};
use crate::system::{DdlFormatter, Listing};

/// As in MySQL.
const MAX_NAME_CHARS: usize = 32;

pub(super) fn run(context: &Context, change: &AccountChange) -> Result<()> {
    let transaction = &context.transaction;
    match change {
        AccountChange::Create { users, if_missing } => {
            for (account, password) in users {
                create(context, name_of(context, account), password, *if_missing)?;
            }
        }
        AccountChange::SetPassword { users, if_exists } => {
            for (account, password) in users {
                if let Some(user) = managed(context, account, *if_exists)? {
                    set_password(context, user, password)?;
                }
            }
        }
        AccountChange::Drop { users, if_exists } => {
            for account in users {
                if let Some(user) = managed(context, account, *if_exists)? {
                    transaction.drop_user(&user.name)?;
                }
            }
        }
        AccountChange::RevokeAll(users) => {
            for account in users {
                if let Some(mut user) = managed(context, account, false)? {
                    user.grants.clear();
                    transaction.put_user(user)?;
                }
            }
        }
        AccountChange::Grant(list) => change_grants(context, list, |user, scope| {
            let held = granted(user, scope).unwrap_or_default();
            Ok(held | list.privileges)
        })?,
        AccountChange::Revoke { list, if_exists } => {
            change_grants(context, list, |user, scope| {
                revoked(user, scope, list.privileges, *if_exists)
            })?
        }
    }
    Ok(())
}

pub(super) fn scope_of(level: &Level, current_database: &str) -> Scope {
    match level {
        Level::All => Scope::All,
        Level::Database(name) => {
            Scope::Database(name.as_deref().unwrap_or(current_database).into())
        }
        Level::Table(name) => Scope::Table(name.within(current_database)),
    }
}

fn name_of<'a>(context: &'a Context, account: &'a Account) -> &'a str {
    account.name(context.settings.rights.user())
}

fn create(context: &Context, name: &str, password: &Password, if_missing: bool) -> Result<()> {
    // HTTP's Basic login ends the name at a colon.
    let is_bad = |character: char| character.is_control() || character == ':';
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(is_bad) {
        return Err(invalid(format!(
            "a user's name has 1 to {MAX_NAME_CHARS} characters, and no colon or control character"
        )));
    }
    if name == ROOT || context.transaction.user(name).is_some() {
        let taken = failure(ErrorKind::AlreadyExists, format!("user '{name}' exists"));
        return if_missing
            .then_some(())
            .ok_or(taken.with_detail(Detail::User));
    }
    Ok(context.transaction.put_user(User {
        name: name.to_owned(),
        password_hash: PasswordHash::new(name, password.0.as_bytes())?.to_string(),
        grants: Vec::new(),
    })?)
}

fn set_password(context: &Context, mut user: User, Password(password): &Password) -> Result<()> {
    // A new hash ends the user's connections, which a script that is run again must not do.
    if PasswordHash::read(&user.password_hash).is_of(&user.name, password.as_bytes()) {
        return Ok(());
    }
    user.password_hash = PasswordHash::new(&user.name, password.as_bytes())?.to_string();
    if let Some(client) = &context.settings.client
        && client.peer.login.user() == user.name
    {
        client.peer.login.expect_hash(&user.password_hash);
    }
    Ok(context.transaction.put_user(user)?)
}

fn no_user(name: &str) -> Failure {
    not_found(format!("user '{name:.80}' does not exist")).with_detail(Detail::User)
}

fn stored(context: &Context, account: &Account) -> Result<Option<User>> {
    match name_of(context, account) {
        ROOT => Err(invalid(
            "root cannot be changed: it has all rights, and the password that the server is started \
             with",
        )
        .with_detail(Detail::User)),
        name => Ok(context.transaction.user(name)),
    }
}

/// A user whom the session may change as a whole. Whoever sets a password gains that user's rights.
fn managed(context: &Context, account: &Account, if_exists: bool) -> Result<Option<User>> {
    let rights = &context.settings.rights;
    match stored(context, account)? {
        None if !if_exists => Err(no_user(name_of(context, account))),
        Some(user) if !rights.includes(&user) => Err(invalid(format!(
            "Access denied for user '{}'@'%': user '{}' has rights that it lacks",
            rights.user(),
            user.name
        ))
        .with_detail(Detail::ServerDenied)),
        user => Ok(user),
    }
}

/// What the user's grant of just this scope has.
fn granted(user: &User, scope: &Scope) -> Option<Privileges> {
    let grant = user.grants.iter().find(|grant| grant.scope.is(scope));
    grant.map(|grant| Privileges(grant.privileges))
}

/// Gives each user the privileges that `change` computes for the scope.
fn change_grants(
    context: &Context,
    list: &GrantList,
    change: impl Fn(&User, &Scope) -> Result<Privileges>,
) -> Result<()> {
    let scope = scope_of(&list.level, &context.settings.database);
    for account in &list.users {
        let missing = || no_user(name_of(context, account));
        let mut user = stored(context, account)?.ok_or_else(missing)?;
        let Privileges(privileges) = change(&user, &scope)?;
        match user.grants.iter_mut().find(|grant| grant.scope.is(&scope)) {
            Some(grant) => grant.privileges = privileges,
            None => user.grants.push(Grant {
                scope: scope.clone(),
                privileges,
            }),
        }
        user.grants.retain(|grant| grant.privileges != 0);
        context.transaction.put_user(user)?;
    }
    Ok(())
}

/// A REVOKE that takes nothing, while the user has the privilege by another grant, must not look
/// as if it had worked.
fn revoked(user: &User, scope: &Scope, taken: Privileges, if_exists: bool) -> Result<Privileges> {
    let held = granted(user, scope);
    let other = user.grants.iter().find(|grant| {
        Privileges(grant.privileges).intersects(taken)
            && (grant.scope.contains(scope) || scope.contains(&grant.scope))
    });
    let shown = |scope| shown_scope(scope, str::to_owned);
    let hint = match (held, other) {
        (Some(held), _) if held.intersects(taken) => return Ok(held - taken),
        (_, Some(other)) if !if_exists => format!("; its grant is on {}", shown(&other.scope)),
        (None, None) if !if_exists && *scope != Scope::All => String::new(),
        (held, _) => return Ok(held.unwrap_or_default()),
    };
    Err(not_found(format!(
        "There is no such grant defined for user '{}' on {}{hint}",
        user.name,
        shown(scope)
    ))
    .with_detail(Detail::Grant))
}

/// A client's transaction may be older than the rights that it runs with, and changes no user.
fn present(context: &Context) -> Result<Transaction> {
    Ok(match context.settings.client {
        Some(_) => context.database.storage.begin()?,
        None => context.transaction.clone(),
    })
}

pub(super) fn show_users(context: &Context) -> Result<RecordBatch> {
    let stored = present(context)?.users().into_iter().map(|user| user.name);
    let names: Vec<_> = [ROOT.to_owned()].into_iter().chain(stored).collect();
    Listing::of(&names).text("User", |name| name).finish()
}

/// The statements that would give the user its grants, the widest first.
pub(super) fn show_grants(context: &Context, account: &Account) -> Result<RecordBatch> {
    let name = name_of(context, account);
    let (rights, mut grants) = match present(context)?.user(name) {
        Some(user) => (Rights::of(user.clone()), user.grants),
        None if name == ROOT => (Rights::ALL, Vec::new()),
        None => return Err(no_user(name).with_detail(Detail::Grant)),
    };
    grants.retain(|grant| grant.scope != Scope::All);
    grants.push(Grant {
        scope: Scope::All,
        privileges: rights.within(&Scope::All).0,
    });
    let formatter = DdlFormatter(context);
    let lines = grants.iter().map(|Grant { scope, privileges }| {
        let (rank, possible) = match scope {
            Scope::All => (0, Privileges::EVERY),
            Scope::Database(_) => (1, Privileges::OF_A_DATABASE),
            Scope::Table(_) => (2, Privileges::OF_A_TABLE),
        };
        let (held, option) = (Privileges(*privileges), Privileges::GRANT_OPTION);
        let list = match held.contains(possible - option) {
            true => "ALL PRIVILEGES".to_owned(),
            false => (held - option).to_string(),
        };
        let on = shown_scope(scope, |name| formatter.name(name));
        let (user, host) = (formatter.name(name), formatter.name("%"));
        let mut line = format!("GRANT {list} ON {on} TO {user}@{host}");
        line.extend(held.contains(option).then_some(" WITH GRANT OPTION"));
        (rank, on, line)
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    Listing::of(&lines)
        .text(&format!("Grants for {name}@%"), |(.., line)| line)
        .finish()
}
