//! CREATE USER, ALTER USER, DROP USER, SET PASSWORD, GRANT, REVOKE and SHOW GRANTS.
//!
//! A clause that would limit a user, and that upfuse cannot enforce, is refused.

use sqlparser::tokenizer::Token;

use crate::ast::{
    Account, AccountChange, Control, GrantList, Level, Name, Password, Statement, Subject,
};
use crate::cursor::Cursor;
use crate::error::{Error, Result, invalid, unsupported};
use crate::privileges::Privileges;
use crate::security::Security;

/// `None` if the statement is of another kind.
pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<Statement>> {
    let show = |subject| Statement::Show {
        subject,
        filter: None,
    };
    Ok(Some(if cursor.take("SHOW GRANTS") {
        let user = cursor.take("FOR").then(|| account(cursor)).transpose()?;
        show(Subject::Grants(user.unwrap_or(Account::Current)))
    } else if cursor.take("SHOW USERS") {
        show(Subject::Users)
    } else if cursor.take("FLUSH PRIVILEGES") {
        // A change of rights holds from its commit on.
        Statement::Control(Control::Set(Vec::new()))
    } else if let Some(change) = change(cursor)? {
        match cursor.at_end() {
            true => Statement::Account(change),
            false => return Err(expected(cursor, "the end of the statement")),
        }
    } else {
        return Ok(None);
    }))
}

fn change(cursor: &mut Cursor) -> Result<Option<AccountChange>> {
    Ok(Some(if cursor.take("CREATE USER") {
        AccountChange::Create {
            if_missing: cursor.take("IF NOT EXISTS"),
            users: users_with_passwords(cursor)?,
        }
    } else if cursor.take("ALTER USER") {
        AccountChange::SetPassword {
            if_exists: cursor.take("IF EXISTS"),
            users: users_with_passwords(cursor)?,
        }
    } else if cursor.take("SET PASSWORD") {
        let user = cursor.take("FOR").then(|| account(cursor)).transpose()?;
        if !cursor.take_token(Token::Eq) {
            return Err(expected(cursor, "="));
        }
        AccountChange::SetPassword {
            if_exists: false,
            users: vec![(user.unwrap_or(Account::Current), password(cursor)?)],
        }
    } else if cursor.take("DROP USER") {
        AccountChange::Drop {
            if_exists: cursor.take("IF EXISTS"),
            users: cursor.list(account)?,
        }
    } else if cursor.take("GRANT") {
        grant(cursor)?
    } else if cursor.take("REVOKE") {
        revoke(cursor)?
    } else {
        return Ok(None);
    }))
}

/// Unlike other syntax errors, it does not quote what it found, which may be part of a password.
fn expected(cursor: &Cursor, what: &str) -> Error {
    let found = cursor.parser.peek_token_ref();
    Error::Syntax(match found.token {
        Token::EOF => format!("expected {what}, but the statement ends"),
        _ => format!("expected {what}{}", found.span.start),
    })
}

fn users_with_passwords(cursor: &mut Cursor) -> Result<Vec<(Account, Password)>> {
    const METHODS: [&str; 2] = ["mysql_native_password", "caching_sha2_password"];
    let users = cursor.list(|cursor| {
        let user = account(cursor)?;
        if !cursor.take("IDENTIFIED") {
            refuse_limits(cursor)?;
            return Err(expected(cursor, "IDENTIFIED BY 'password'"));
        }
        // Every user can log in by both.
        if cursor.take("WITH") {
            let method = cursor.identifier().unwrap_or_default().to_lowercase();
            if !METHODS.contains(&method.as_str()) {
                let known = METHODS.join(" and ");
                return Err(unsupported(format!("the only methods are {known}")));
            }
        }
        match cursor.take("BY") {
            true => Ok((user, password(cursor)?)),
            false => Err(expected(cursor, "BY 'password'")),
        }
    })?;
    refuse_limits(cursor)?;
    Ok(users)
}

/// Takes the clauses that limit nothing.
fn refuse_limits(cursor: &mut Cursor) -> Result<()> {
    const DEFAULTS: [&str; 4] = [
        "REQUIRE NONE",
        "PASSWORD EXPIRE NEVER",
        "PASSWORD EXPIRE DEFAULT",
        "ACCOUNT UNLOCK",
    ];
    const LIMITS: [&str; 12] = [
        "REQUIRE",
        "WITH MAX_USER_CONNECTIONS",
        "WITH MAX_CONNECTIONS_PER_HOUR",
        "WITH MAX_QUERIES_PER_HOUR",
        "WITH MAX_UPDATES_PER_HOUR",
        "PASSWORD EXPIRE",
        "PASSWORD HISTORY",
        "PASSWORD REQUIRE",
        "FAILED_LOGIN_ATTEMPTS",
        "ACCOUNT LOCK",
        "DEFAULT ROLE",
        "RETAIN CURRENT PASSWORD",
    ];
    while cursor.take_any(&DEFAULTS) {}
    match LIMITS.iter().find(|words| cursor.take(words)) {
        Some(words) => Err(unsupported(format!(
            "{words} is not supported; a user has only a password and grants"
        ))),
        None => Ok(()),
    }
}

fn password(cursor: &mut Cursor) -> Result<Password> {
    match cursor.string() {
        Ok(text) if text.is_empty() => Err(invalid("a password cannot be empty")),
        Ok(text) => Ok(Password(text)),
        Err(_) => Err(expected(cursor, "a password in quotes")),
    }
}

fn account(cursor: &mut Cursor) -> Result<Account> {
    match account_at_host(cursor)? {
        (account, None) => Ok(account),
        (account, Some(host)) if host == "%" => Ok(account),
        _ => Err(unsupported(
            "a user cannot be limited to a host; write 'name'@'%', or only the name",
        )),
    }
}

/// The tokenizer takes `@` for a letter, so it may be in the name's word, the host's, or its own.
fn account_at_host(cursor: &mut Cursor) -> Result<(Account, Option<String>)> {
    let is_call = *cursor.peek(1) == Token::LParen && *cursor.peek(2) == Token::RParen;
    if cursor.take("CURRENT_USER") || is_call && cursor.take("USER") {
        _ = is_call && cursor.take_token(Token::LParen) && cursor.take_token(Token::RParen);
        return Ok((Account::Current, None));
    }
    let bare_word = |cursor: &Cursor| match cursor.peek(0) {
        Token::Word(word) if word.quote_style.is_none() => word.value.clone(),
        _ => String::new(),
    };
    let first = bare_word(cursor);
    let mut name = (cursor.identifier()).map_err(|_| expected(cursor, "a user's name"))?;
    let mut host = match first.find('@') {
        Some(at) => name.split_off(at),
        None if bare_word(cursor).starts_with('@') => cursor.identifier()?,
        None if cursor.take_token(Token::AtSign) => "@".to_owned(),
        None => return Ok((Account::Named(name), None)),
    };
    host.remove(0);
    if host.is_empty() {
        host = match cursor.take_token(Token::Mod) {
            true => "%".to_owned(),
            false => (cursor.identifier()).map_err(|_| expected(cursor, "a host in quotes"))?,
        };
    }
    Ok((Account::Named(name), Some(host)))
}

/// The clauses that may come before VIEW. `None` leaves a view to whoever creates it.
pub(super) fn view_security(cursor: &mut Cursor) -> Result<Option<Security>> {
    if cursor.take("ALGORITHM") {
        cursor.expect_token(Token::Eq)?;
        cursor.identifier()?;
    }
    let mut definer = Account::Current;
    if cursor.take("DEFINER") {
        cursor.expect_token(Token::Eq)?;
        // Nobody logs in here, so the host limits nothing.
        (definer, _) = account_at_host(cursor)?;
    }
    if cursor.take("SQL SECURITY INVOKER") {
        return Ok(Some(Security::Invoker));
    }
    cursor.take("SQL SECURITY DEFINER");
    Ok(match definer {
        Account::Current => None,
        Account::Named(name) => Some(Security::Definer(name)),
    })
}

fn grant(cursor: &mut Cursor) -> Result<AccountChange> {
    let listed = privileges(cursor)?;
    let mut list = grant_list(cursor, listed, "TO")?;
    if cursor.sees(&["IDENTIFIED"]) {
        return Err(unsupported(
            "GRANT cannot set a password; use CREATE USER or ALTER USER",
        ));
    }
    if cursor.take("WITH GRANT OPTION") {
        list.privileges = list.privileges | Privileges::GRANT_OPTION;
    }
    refuse_limits(cursor)?;
    Ok(AccountChange::Grant(list))
}

fn revoke(cursor: &mut Cursor) -> Result<AccountChange> {
    let if_exists = cursor.take("IF EXISTS");
    let listed = privileges(cursor)?;
    if listed.has_all && cursor.take("FROM") {
        return Ok(AccountChange::RevokeAll(cursor.list(account)?));
    }
    let list = grant_list(cursor, listed, "FROM")?;
    Ok(match list.level {
        Level::All if listed.has_all => AccountChange::RevokeAll(list.users),
        _ => AccountChange::Revoke { list, if_exists },
    })
}

/// A list of privileges, before its level is known.
#[derive(Clone, Copy, Default)]
struct Listed {
    named: Privileges,
    /// What ALL, READ and WRITE stand for, as far as the level has it.
    implied: Privileges,
    has_all: bool,
}

fn privileges(cursor: &mut Cursor) -> Result<Listed> {
    let read = Privileges::SELECT | Privileges::SHOW_VIEW;
    let write = (Privileges::USING_A_TABLE - read) | Privileges::CREATE_TEMPORARY_TABLES;
    let mut by_length: Vec<_> = Privileges::each().collect();
    by_length.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let mut listed = Listed::default();
    cursor.list(|cursor| {
        if cursor.take_any(&["ALL PRIVILEGES", "ALL"]) {
            listed.implied = Privileges::EVERY - Privileges::GRANT_OPTION;
            listed.has_all = true;
        } else if cursor.take("READ") {
            listed.implied = listed.implied | read;
        } else if cursor.take("WRITE") {
            listed.implied = listed.implied | write;
        } else if let Some((_, one)) = by_length.iter().find(|(name, _)| cursor.take(name)) {
            listed.named = listed.named | *one;
        } else if !cursor.take("USAGE") {
            let examples = "a privilege, such as SELECT, INSERT, READ, WRITE or ALL";
            return Err(expected(cursor, examples));
        }
        match cursor.peek(0) {
            Token::LParen => Err(unsupported(
                "a privilege cannot be limited to columns; grant SELECT on a view of them",
            )),
            _ => Ok(()),
        }
    })?;
    Ok(listed)
}

fn grant_list(cursor: &mut Cursor, listed: Listed, preposition: &str) -> Result<GrantList> {
    if !cursor.take("ON") {
        return Err(expected(cursor, "ON"));
    }
    let level = level(cursor)?;
    let (possible, wider) = match level {
        Level::All => (Privileges::EVERY, ""),
        Level::Database(_) => (Privileges::OF_A_DATABASE, "*.*"),
        Level::Table(_) if Privileges::OF_A_DATABASE.contains(listed.named) => {
            (Privileges::OF_A_TABLE, "db.* or *.*")
        }
        Level::Table(_) => (Privileges::OF_A_TABLE, "*.*"),
    };
    if !possible.contains(listed.named) {
        let misplaced = listed.named - possible;
        return Err(invalid(format!("{misplaced} can only be on {wider}")));
    }
    if !cursor.take(preposition) {
        return Err(expected(cursor, preposition));
    }
    Ok(GrantList {
        privileges: (listed.named | listed.implied) & possible,
        level,
        users: cursor.list(account)?,
    })
}

fn level(cursor: &mut Cursor) -> Result<Level> {
    cursor.take("TABLE");
    if cursor.take_token(Token::Mul) {
        if !cursor.take_token(Token::Period) {
            return Ok(Level::Database(None));
        }
        cursor.expect_token(Token::Mul)?;
        return Ok(Level::All);
    }
    let first = cursor.identifier()?;
    let (database, table) = match cursor.take_token(Token::Period) {
        true if cursor.take_token(Token::Mul) => {
            return Ok(Level::Database(Some(one_database(&first)?)));
        }
        true => (Some(first), cursor.identifier()?),
        false => (None, first),
    };
    Ok(Level::Table(Name { database, table }))
}

/// To MySQL the name is a pattern. Here `_` is always itself, which grants no more.
fn one_database(pattern: &str) -> Result<String> {
    match pattern.replace("\\%", "").contains('%') {
        true => Err(unsupported(
            "a grant is for one database, not for a pattern; write \\% for a % in its name",
        )),
        false => Ok(pattern.replace("\\_", "_").replace("\\%", "%")),
    }
}
