//! Every kind of statement, as a user who may only read one database.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use upfuse_syntax::mysql::{self, Quoting};
use upfuse_syntax::{
    AccountChange as A, CatalogChange as C, Control, Maintenance as M, MutationKind,
    MySqlSubject as My, SessionChange, Statement as S, Subject, TableChange as T, WriteKind,
};

use super::super::raw::{QUERY, Raw, error_code};
use super::super::{code_of, refusal, rows};
use super::{DENIED, assert_keeps_secrets, code, log_in, run, shop};

/// What a statement is, as finely as its rule depends on it.
#[derive(Clone, Copy)]
enum Kind<'a> {
    Plain(&'a S),
    Write(&'a WriteKind),
    Mutation(&'a MutationKind),
    Alter(&'a T),
    Set(&'a SessionChange),
}

fn kind_of(statement: &S) -> Kind<'_> {
    match statement {
        S::Write(write) => Kind::Write(&write.kind),
        S::Mutation(mutation) => Kind::Mutation(&mutation.kind),
        S::Alter { changes, .. } => Kind::Alter(&changes[0]),
        S::Control(Control::Set(changes)) if !changes.is_empty() => Kind::Set(&changes[0]),
        plain => Kind::Plain(plain),
    }
}

/// Makes `CASES`: for each kind, statements and what each needs besides SELECT on `shop`. It does not
/// compile while a kind is missing.
macro_rules! cases {
    ($($kind:pat => { $($sql:literal : $needs:literal),+ $(,)? })+) => {
        const CASES: &[(&str, &str)] = &[$($(($sql, $needs)),+),+];

        /// The statements that are listed for the kind of this one.
        fn cases_like(statement: &S) -> &'static [&'static str] {
            use Kind::*;
            match kind_of(statement) {
                $($kind => &[$($sql),+],)+
                Plain(S::Write(_) | S::Mutation(_) | S::Alter { .. }) => &[],
            }
        }
    };
}

macro_rules! show {
    ($subject:pat) => {
        Kind::Plain(S::Show {
            subject: $subject,
            ..
        })
    };
}

// A need is a privilege, and then a name unless it is for `shop.*`. The statements run in order.
cases! {
    Plain(S::Query(_)) => {
        "SELECT * FROM orders JOIN numbers(3) ON id = number": "",
        "SELECT * FROM orders AT (OFFSET => 0)": "",
        "SELECT * FROM fuse_snapshot('orders'), fuse_block('orders')": "",
        "SELECT * FROM vault.gold": "SELECT vault.gold",
        "SELECT * FROM vault.gold AT (OFFSET => 0)": "SELECT vault.gold",
        "SELECT * FROM vault.gold CHANGES AT (OFFSET => 0)": "SELECT vault.gold",
        "WITH g AS (SELECT * FROM vault.gold) SELECT 1 WHERE EXISTS (SELECT * FROM g)": "SELECT vault.gold",
        "SELECT * FROM numbers((SELECT count(*) FROM vault.gold))": "SELECT vault.gold",
        "SELECT * FROM fuse_snapshot('vault', 'gold')": "SELECT vault.gold",
        "SELECT * FROM fuse_segment('vault', 'gold')": "SELECT vault.gold",
        "SELECT * FROM fuse_block('vault', 'gold')": "SELECT vault.gold",
        "SELECT * FROM clustering_information('vault', 'gold')": "SELECT vault.gold",
        "SELECT * FROM 'a.csv'": "FILE *.*",
        "SELECT * FROM read_csv('*.csv')": "FILE *.*",
        "SELECT * FROM system.metrics": "PROCESS *.*",
    }
    Plain(S::AsOf { .. }) => {
        "SELECT * FROM orders AS OF TIMESTAMP now()": "",
        "SELECT * FROM vault.gold AS OF TIMESTAMP now()": "SELECT vault.gold",
    }
    Plain(S::Explain { .. }) => {
        "EXPLAIN ANALYZE SELECT * FROM orders": "",
        "EXPLAIN SELECT * FROM vault.gold": "SELECT vault.gold",
        "EXPLAIN INSERT INTO orders VALUES (3, '')": "INSERT",
        "EXPLAIN ANALYZE DELETE FROM orders WHERE id = 9": "DELETE",
    }
    Plain(S::Copy { .. }) => {
        "COPY orders TO 'b.parquet'": "FILE *.*",
        "COPY vault.gold TO 'c.parquet'": "FILE *.*, SELECT vault.gold",
    }
    Write(WriteKind::Insert) => {
        "INSERT INTO orders VALUES (3, '')": "INSERT",
        "INSERT INTO vault.gold VALUES (3, '')": "INSERT vault.gold",
        "INSERT INTO orders VALUES (4, (SELECT min(karat) FROM vault.gold))": "INSERT, SELECT vault.gold",
        "COPY orders FROM 'a.csv'": "INSERT, FILE *.*",
    }
    Write(WriteKind::Upsert(_)) => {
        "INSERT IGNORE INTO vault.gold VALUES (3, '')": "INSERT vault.gold",
        "INSERT INTO vault.gold VALUES (3, '') ON DUPLICATE KEY UPDATE karat = ''": "INSERT vault.*, UPDATE vault.*, SELECT vault.*",
    }
    Write(WriteKind::Replace { .. }) => {
        "REPLACE INTO vault.gold VALUES (3, '')": "INSERT vault.gold, DELETE vault.gold",
        "REPLACE INTO orders SELECT * FROM 'a.csv'": "INSERT, DELETE, FILE *.*",
    }
    Write(WriteKind::Overwrite) => { "INSERT OVERWRITE orders VALUES (1, '')": "INSERT, DELETE" }
    Mutation(MutationKind::Filtered(_)) => {
        "UPDATE orders SET note = 'new'": "UPDATE",
        "UPDATE vault.gold SET karat = karat": "UPDATE vault.gold, SELECT vault.gold",
        "DELETE FROM vault.gold WHERE id = 3": "DELETE vault.gold, SELECT vault.gold",
        "DELETE FROM orders WHERE id IN (SELECT id FROM vault.gold)": "DELETE, SELECT vault.gold",
    }
    Mutation(MutationKind::Merge(_)) => {
        "MERGE INTO orders o USING vault.gold g ON o.id = g.id WHEN MATCHED AND o.id = 9 THEN DELETE \
         WHEN MATCHED THEN UPDATE SET note = '' WHEN NOT MATCHED THEN INSERT VALUES (g.id, '')":
            "INSERT, UPDATE, DELETE, SELECT vault.gold",
    }
    Plain(S::CreateTable(_)) => {
        "CREATE TABLE t (a INT)": "CREATE",
        "CREATE TEMPORARY TABLE mine AS SELECT * FROM orders": "",
        "CREATE TEMPORARY TABLE vault.mine (a INT)": "CREATE TEMPORARY TABLES vault.*",
        "CREATE TEMPORARY TABLE copy LIKE vault.gold": "SELECT vault.gold",
        "CREATE OR REPLACE TABLE t LIKE vault.gold": "CREATE, DROP, SELECT vault.gold",
        "CREATE OR REPLACE TABLE t AS SELECT 1 AS a": "CREATE, DROP, INSERT",
    }
    Alter(T::AddColumn { .. }) => { "ALTER TABLE t ADD COLUMN b INT DEFAULT 0, ADD COLUMN c INT": "ALTER" }
    Alter(T::DropColumn { .. }) => { "ALTER TABLE t DROP COLUMN c": "ALTER" }
    Alter(T::RenameColumn { .. }) => { "ALTER TABLE t RENAME COLUMN b TO c": "ALTER" }
    Alter(T::PrimaryKey(_)) => { "ALTER TABLE t ADD PRIMARY KEY (a)": "ALTER" }
    Alter(T::ChangeColumn { .. }) => {
        "ALTER TABLE t MODIFY a BIGINT NOT NULL AUTO_INCREMENT": "ALTER",
        "ALTER TABLE vault.gold MODIFY karat TEXT": "ALTER vault.gold, SELECT vault.gold",
    }
    Alter(T::AutoIncrement(_)) => { "ALTER TABLE t AUTO_INCREMENT = 9": "ALTER" }
    Alter(T::ClusterBy(_)) => { "ALTER TABLE vault.gold CLUSTER BY (id)": "ALTER vault.gold, SELECT vault.gold" }
    Alter(T::Recluster) => { "ALTER TABLE t RECLUSTER": "ALTER" }
    Alter(T::SetOptions(_)) => { "ALTER TABLE t SET OPTIONS (version_column = 'c', comment = 'x')": "ALTER" }
    Alter(T::UnsetOptions(_)) => { "ALTER TABLE t UNSET OPTIONS (comment)": "ALTER" }
    Alter(T::PurgeTombstones(_)) => { "ALTER TABLE t PURGE TOMBSTONES": "ALTER" }
    Alter(T::Flashback(_)) => { "ALTER TABLE t FLASHBACK TO (OFFSET => 0)": "ALTER, INSERT, DELETE" }
    Alter(T::Rename(_)) => {
        "ALTER TABLE t RENAME TO vault.t, RENAME TO u": "ALTER shop.t, DROP shop.t, SELECT vault.*, \
            CREATE vault.t, INSERT vault.t, ALTER vault.t, DROP vault.t, CREATE vault.u, INSERT vault.u",
    }
    Plain(S::Catalog(C::Rename(_))) => {
        "RENAME TABLE vault.u TO t": "SELECT vault.u, ALTER vault.u, DROP vault.u, CREATE, INSERT",
    }
    Plain(S::Catalog(C::Truncate(_))) => { "TRUNCATE t": "DROP", "TRUNCATE system.metrics": "SUPER *.*" }
    Plain(S::Catalog(C::DropTables { .. })) => {
        "DROP TABLE IF EXISTS t, vault.nothing": "DROP, DROP vault.nothing",
    }
    Plain(S::Catalog(C::DropTemporaryTables { .. })) => { "DROP TEMPORARY TABLE IF EXISTS mine, orders": "" }
    Plain(S::Catalog(C::UndropTable(_))) => { "UNDROP TABLE t": "CREATE, INSERT" }
    Plain(S::Catalog(C::CreateView { .. })) => {
        "CREATE VIEW v AS SELECT id FROM vault.gold": "CREATE VIEW, SELECT vault.gold",
        "CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM vault.gold": "CREATE VIEW, SELECT vault.gold",
        "ALTER VIEW v AS SELECT 1": "CREATE VIEW, DROP",
    }
    Plain(S::Catalog(C::DropViews { .. })) => { "DROP VIEW v": "DROP", "DROP MATERIALIZED VIEW m": "DROP" }
    Plain(S::Catalog(C::CreateStream(_))) => {
        "CREATE STREAM vault.s ON TABLE orders": "CREATE vault.s",
        "CREATE STREAM s ON TABLE orders AT (STREAM => vault.s)": "CREATE, SELECT vault.s",
        "CREATE STREAM z ON TABLE vault.gold": "CREATE, SELECT vault.gold",
    }
    show!(Subject::Streams(_)) => { "SHOW STREAMS FROM vault": "SELECT vault.s" }
    show!(Subject::CreateStream(_)) => { "SHOW CREATE STREAM s": "", "SHOW CREATE STREAM vault.s": "SELECT vault.s" }
    Plain(S::Catalog(C::DropStreams { .. })) => { "DROP STREAM z": "DROP" }
    Plain(S::Catalog(C::CreateDatabase { .. })) => {
        "CREATE DATABASE d": "CREATE d.*",
        "CREATE OR REPLACE DATABASE d": "CREATE d.*, DROP d.*",
    }
    Plain(S::Catalog(C::AlterDatabase { .. })) => { "ALTER DATABASE d SET OPTIONS (retention = '2 days')": "ALTER d.*" }
    Plain(S::Catalog(C::DropDatabase { .. })) => { "DROP DATABASE d": "DROP d.*" }
    Plain(S::Catalog(C::UndropDatabase(_))) => { "UNDROP DATABASE d": "CREATE d.*, INSERT d.*" }
    Plain(S::Maintain(M::Check(_))) => { "CHECK TABLE orders": "", "CHECK TABLE vault.gold": "SELECT vault.gold" }
    Plain(S::Maintain(M::Compact(_))) => { "OPTIMIZE TABLE orders": "INSERT" }
    Plain(S::Maintain(M::Analyze(_))) => { "ANALYZE TABLE orders": "INSERT", "CREATE INDEX i ON orders (id)": "INDEX" }
    Plain(S::Maintain(M::Vacuum { .. })) => { "VACUUM TABLE orders": "ALTER, DELETE", "VACUUM DRY RUN": "SUPER *.*" }
    show!(Subject::Databases) => { "SHOW DATABASES": "" }
    show!(Subject::Tables { .. }) => { "SHOW FULL TABLES": "", "SHOW TABLES FROM vault": "INSERT vault.gold" }
    show!(Subject::Columns { .. }) => {
        "DESCRIBE orders": "",
        "DESCRIBE system.metrics": "",
        "DESCRIBE vault.gold": "INSERT vault.gold",
    }
    show!(Subject::QueryColumns(_)) => {
        "DESCRIBE SELECT * FROM vault.gold": "SELECT vault.gold",
        "DESCRIBE 'a.csv'": "FILE *.*",
    }
    show!(Subject::Create(_)) => { "SHOW CREATE TABLE orders": "", "SHOW CREATE TABLE vault.gold": "SELECT vault.gold" }
    show!(Subject::CreateDatabase { .. }) => { "SHOW CREATE DATABASE shop": "", "SHOW CREATE DATABASE vault": "SELECT vault.*" }
    show!(Subject::Settings) => { "SHOW SETTINGS": "" }
    show!(Subject::Functions) => { "SHOW FUNCTIONS": "" }
    show!(Subject::Metrics) => { "SHOW METRICS": "PROCESS *.*" }
    show!(Subject::Grants(_)) => { "SHOW GRANTS": "", "SHOW GRANTS FOR root": "CREATE USER *.*" }
    show!(Subject::Users) => { "SHOW USERS": "CREATE USER *.*" }
    show!(Subject::MySql(My::Variables)) => { "SHOW VARIABLES": "" }
    show!(Subject::MySql(My::Status)) => { "SHOW STATUS": "" }
    show!(Subject::MySql(My::Warnings)) => { "SHOW WARNINGS": "" }
    show!(Subject::MySql(My::Errors)) => { "SHOW ERRORS": "" }
    show!(Subject::MySql(My::Processes { .. })) => { "SHOW FULL PROCESSLIST": "" }
    show!(Subject::MySql(My::Indexes(_))) => { "SHOW INDEX FROM orders": "", "SHOW INDEX FROM vault.gold": "SELECT vault.gold" }
    show!(Subject::MySql(My::Charsets)) => { "SHOW CHARACTER SET": "" }
    show!(Subject::MySql(My::Collations)) => { "SHOW COLLATION": "" }
    show!(Subject::MySql(My::TableStatus(_))) => { "SHOW TABLE STATUS": "", "SHOW TABLE STATUS FROM vault": "SELECT vault.gold" }
    show!(Subject::MySql(My::Engines)) => { "SHOW ENGINES": "" }
    show!(Subject::MySql(My::Privileges)) => { "SHOW PRIVILEGES": "" }
    show!(Subject::MySql(My::Plugins)) => { "SHOW PLUGINS": "" }
    show!(Subject::MySql(My::Triggers)) => { "SHOW TRIGGERS": "" }
    show!(Subject::MySql(My::Events)) => { "SHOW EVENTS": "" }
    show!(Subject::MySql(My::Routines)) => { "SHOW FUNCTION STATUS": "" }
    // Root's connection, which is the first.
    Plain(S::Kill { .. }) => { "KILL QUERY 1": "SUPER *.*" }
    Plain(S::Account(A::Create { .. })) => { "CREATE USER u IDENTIFIED BY 'x'": "CREATE USER *.*" }
    Plain(S::Account(A::SetPassword { .. })) => {
        "SET PASSWORD = 'hunter2'": "",
        "ALTER USER bi IDENTIFIED BY 'hunter2', u IDENTIFIED BY 'y'": "CREATE USER *.*",
    }
    Plain(S::Account(A::Grant(_))) => { "GRANT INSERT ON orders TO u": "INSERT, GRANT OPTION" }
    Plain(S::Account(A::Revoke { .. })) => { "REVOKE INSERT ON orders FROM u": "INSERT, GRANT OPTION" }
    Plain(S::Account(A::RevokeAll(_))) => { "REVOKE ALL FROM u": "CREATE USER *.*" }
    Plain(S::Account(A::Drop { .. })) => { "DROP USER u": "CREATE USER *.*" }
    Plain(S::Control(Control::Begin { .. })) => { "START TRANSACTION WITH CONSISTENT SNAPSHOT": "" }
    Plain(S::Control(Control::Savepoint(_))) => { "SAVEPOINT p": "" }
    Plain(S::Control(Control::RollbackTo(_))) => { "ROLLBACK TO SAVEPOINT p": "" }
    Plain(S::Control(Control::Release(_))) => { "RELEASE SAVEPOINT p": "" }
    Plain(S::Control(Control::LockTables | Control::LockForWriting)) => { "LOCK TABLES orders READ": "" }
    Plain(S::Control(Control::UnlockTables)) => { "UNLOCK TABLES": "" }
    Plain(S::Control(Control::Commit)) => { "COMMIT": "" }
    Plain(S::TransactionAsOf { .. }) => { "START TRANSACTION READ ONLY AS OF TIMESTAMP now()": "" }
    Plain(S::Control(Control::Rollback)) => { "ROLLBACK": "" }
    Plain(S::Control(Control::Set(_))) => { "FLUSH PRIVILEGES": "" }
    Set(SessionChange::Setting(..)) => {
        "SET time_zone = 'UTC'": "",
        "SET max_threads = 1, GLOBAL tidb_enable_external_ts_read = 0": "SUPER *.*",
    }
    Set(SessionChange::Variable(..)) => { "SET @a = 1": "", "SET @a = (SELECT count(*) FROM vault.gold)": "SELECT vault.gold" }
    Set(SessionChange::Global(..)) => { "SET GLOBAL tidb_external_ts = now()": "SUPER *.*" }
    Set(SessionChange::Use(_)) => { "USE information_schema": "", "USE vault": "SELECT vault.gold" }
}

/// What follows GRANT for one need.
fn clause(need: &str) -> String {
    match need.trim().rsplit_once(' ').filter(|_| need.contains('.')) {
        Some((privilege, name)) => format!("{privilege} ON {name}"),
        None => format!("{need} ON shop.*"),
    }
}

async fn assert_denied(bi: &mut Conn, sql: &str, lacking: &str) {
    let answer = bi.query_drop(sql).await;
    let error = code_of(answer.expect_err(&format!("{sql} without {lacking}")));
    assert!(
        DENIED.contains(&error.0),
        "{sql} without {lacking}: {error:?}"
    );
    assert_keeps_secrets(sql, &error.2);
}

#[tokio::test]
async fn every_kind_of_statement_needs_its_privileges_and_no_others() {
    let (server, mut root) = shop(&["--files", "."]).await;
    std::fs::write(server.path("a.csv"), "id,note\n7,seven\n").unwrap();
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    run(root, "USE vault").await;
    run(bi, "USE shop").await;
    for (sql, needs) in CASES {
        let statement = mysql::statement(
            sql.as_bytes(),
            Quoting::default(),
            Default::default(),
            &[],
            1000,
        );
        let (statement, _) = statement.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert!(
            cases_like(&statement).contains(sql),
            "{sql} is of another kind"
        );
        if needs.is_empty() {
            assert_keeps_secrets(sql, &rows(bi, sql).await.concat());
            continue;
        }
        assert_denied(bi, sql, needs).await;
        let needs: Vec<_> = needs.split(',').map(clause).collect();
        for need in &needs {
            run(root, &format!("GRANT {need} TO bi")).await;
        }
        for need in needs.iter().filter(|_| needs.len() > 1) {
            run(root, &format!("REVOKE {need} FROM bi")).await;
            assert_denied(bi, sql, need).await;
            run(root, &format!("GRANT {need} TO bi")).await;
        }
        rows(bi, sql).await;
        run(root, "REVOKE ALL FROM bi; GRANT SELECT ON shop.* TO bi").await;
    }
}

#[tokio::test]
async fn listings_and_errors_tell_only_of_what_was_granted() {
    let (server, mut root) = shop(&[]).await;
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    let script = "USE vault; CREATE VIEW bars AS SELECT * FROM gold; SELECT * FROM bars;
        CREATE TABLE shop.karat (swordfish INT PRIMARY KEY); INSERT INTO shop.karat VALUES (1);
        CREATE TABLE default.gold (a INT); CREATE STREAM ingots ON TABLE shop.orders;
        CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM gold;
        REVOKE ALL FROM bi; GRANT SELECT ON shop.orders TO bi";
    run(root, script).await;
    let listings = [
        "SHOW TABLES",
        "SHOW TABLES FROM shop",
        "SHOW TABLE STATUS FROM shop",
        "SHOW STREAMS FROM shop",
        "CHECK TABLE shop.orders",
    ];
    let mut listings = listings.map(str::to_owned).to_vec();
    for database in ["system", "information_schema"] {
        let tables = rows(bi, &format!("SHOW TABLES FROM {database}")).await;
        listings.extend(
            tables
                .iter()
                .map(|it| format!("SELECT * FROM {database}.`{it}`")),
        );
    }
    listings.retain(|sql| !sql.contains("metrics"));
    let (mut seen_by_root, mut seen) = (String::new(), String::new());
    for sql in &listings {
        seen_by_root += &rows(root, sql).await.concat();
        let answer = rows(bi, sql).await.concat();
        assert_keeps_secrets(sql, &answer);
        seen += &answer;
    }
    assert!(!seen.contains(server.path("db").to_str().unwrap()));
    assert!(seen.contains("orders") && seen_by_root.contains("swordfish"));

    // What exists and what does not get the same error, also when prepared.
    for sql in [
        "SELECT nothing FROM {} WHERE 1 = ?",
        "SELECT * FROM {} AT (OFFSET => 0)",
        "DESCRIBE {}",
        "SHOW CREATE VIEW {}",
    ] {
        let mut errors = Vec::new();
        for name in [
            "vault.gold",
            "vault.bars",
            "vault.none",
            "none.none",
            "shop.karat",
        ] {
            let sql = sql.replace("{}", name);
            let error = refusal(bi, &sql.replace('?', "1")).await;
            assert_eq!(code_of(bi.prep(&sql).await.unwrap_err()), error);
            errors.push((error.0, error.2.replace(name, "")));
        }
        errors.dedup();
        assert!(matches!(errors[..], [(1142, _)]), "{errors:?}");
    }
    assert_eq!(
        code(bi, "SELECT * FROM 'gold'").await,
        code(bi, "SELECT * FROM 'none'").await
    );

    let other = log_in(&server, "bi").await;
    assert_eq!(rows(bi, "SHOW PROCESSLIST").await.len(), 2);
    run(root, "GRANT PROCESS ON *.* TO bi").await;
    assert_eq!(rows(bi, "SHOW PROCESSLIST").await.len(), 3);
    assert_eq!(code(bi, &format!("KILL {}", root.id())).await, 1227);
    run(bi, &format!("KILL {}", other.id())).await;
}

#[tokio::test]
async fn the_commands_of_the_protocol_pass_the_same_check() {
    const USE: u8 = 0x02;
    const LIST_FIELDS: u8 = 0x04;
    const KILL: u8 = 0x0c;
    let (server, mut root) = shop(&[]).await;
    run(&mut root, "CREATE TABLE gold (karat INT)").await;
    // The first login has unmasked the verifier, so the next has one question.
    log_in(&server, "bi").await;
    let mut raw = Raw::connect(&server);
    let proof = mysql_common::scramble::scramble_native(&raw.salt, super::PASSWORD.as_bytes());
    assert_eq!(
        raw.greet_as("bi", "mysql_native_password", &proof.unwrap(), 45)[0],
        0
    );
    // Before the server asks for the file.
    let load = "LOAD DATA LOCAL INFILE 'a.csv' INTO TABLE shop.orders";
    assert_eq!(error_code(&raw.ask(QUERY, load)), Some(1142));
    assert_eq!(error_code(&raw.ask(USE, "vault")), Some(1044));
    assert_eq!(error_code(&raw.ask(LIST_FIELDS, "gold\0")), Some(1142));
    assert_eq!(
        error_code(&raw.ask(KILL, root.id().to_le_bytes())),
        Some(1227)
    );
}
