//! Settings, privileges and ways of logging in.

use std::process::Command;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn all_problems_are_reported_at_once_and_their_commands_fix_them() {
    let settings = "wal_level = replica\nmax_replication_slots = 1\nmax_wal_senders = 1";
    let mut pair = Pair::on(
        Postgres::private_with(18, settings),
        "CREATE ROLE reader LOGIN; CREATE ROLE app; REVOKE ALL ON SCHEMA public FROM PUBLIC;
         CREATE TABLE keyless (a int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE TABLE secret (id int PRIMARY KEY);
         CREATE TABLE mute (id int PRIMARY KEY); ALTER TABLE mute REPLICA IDENTITY NOTHING;
         ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE VIEW ignored AS SELECT 1",
    );
    let tables = "keyless deferred scratch secret mute";
    for table in tables.split(' ') {
        pair.run(&format!(
            "ALTER TABLE {table} OWNER TO app; INSERT INTO {table} VALUES (1)"
        ));
    }
    pair.replica.url = pair.replica.url.replace("postgres@", "reader@");
    let refused = pair.replica.mirror(&[]).fails(&[
        "ALTER SYSTEM SET wal_level = logical;",
        "ALTER SYSTEM SET max_replication_slots",
        "ALTER SYSTEM SET max_wal_senders",
        "ALTER ROLE \"reader\" REPLICATION;",
        "GRANT USAGE ON SCHEMA",
        "CREATE PUBLICATION \"upfuse\" FOR TABLE ONLY public.secret WITH",
        "GRANT SELECT ON",
        "BYPASSRLS",
        "public.keyless has no primary key",
        "public.deferred has a DEFERRABLE primary key",
        "public.mute has a replica identity other than its key",
        "ALTER TABLE public.scratch SET LOGGED;",
    ]);
    assert_eq!(
        pair.source.run("SELECT count(*) FROM pg_publication"),
        ["0"]
    );

    pair.apply_fixes(&refused);
    pair.source.restart_in_order();
    // These could not be published before they had a replica identity and a log.
    let added = pair.apply_fixes(&pair.replica.mirror(&[]).fails(&["ADD TABLE"]));
    assert_eq!(added.len(), 4, "{added:?}");
    let unbounded = "max_slot_wal_keep_size has no limit";
    pair.replica.mirror(&[]).succeeds(&[unbounded]);
    pair.change(
        "UPDATE keyless SET a = 2; UPDATE deferred SET id = 2; INSERT INTO secret VALUES (2)",
    );
    pair.assert_same(tables);
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_schema_becomes_a_database_of_its_name() {
    let sql = "CREATE SCHEMA shop; CREATE TABLE shop.t (id int PRIMARY KEY, hidden text, v int);
               INSERT INTO shop.t VALUES (1, 'a', 2); CREATE TABLE t (unusable int)";
    let mut pair = Pair::on(Postgres::shared(), sql);
    let url = pair.source.url();
    pair.replica.url = format!("{url}?schema=shed");
    pair.replica.mirror(&[]).fails(&["has no schema \"shed\""]);
    pair.replica = Replica::new(&format!("{url}?schema=shop"), "shop");
    let flags = ["--exclude", "t.hidden"];
    pair.replica.mirror(&flags).succeeds(&[]);
    pair.run("ALTER TABLE shop.t ADD w int DEFAULT 0; INSERT INTO shop.t VALUES (3, 'b', 4, 5)");
    assert_eq!(copied(&pair.replica.mirror(&flags).succeeds(&[])), "");
    let rows = pair.replica.rows("SELECT * FROM shop.t ORDER BY id");
    assert_eq!(rows, ["1,2,0", "3,4,5"]);
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn tls_and_each_kind_of_password_work_and_wrong_ones_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let certify = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        );
        let mut openssl = Command::new("openssl");
        openssl
            .args(arguments.split_whitespace())
            .current_dir(&folder);
        assert!(openssl.output().unwrap().status.success());
        folder
            .path()
            .join(format!("{name}.crt"))
            .display()
            .to_string()
    };
    let (authority, stranger) = (certify("authority", ""), certify("stranger", ""));
    certify(
        "server",
        "-CA authority.crt -CAkey authority.key -addext subjectAltName=IP:127.0.0.1 \
         -addext basicConstraints=CA:FALSE",
    );
    let pair = Pair::on(
        Postgres::private(),
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE ROLE scram SUPERUSER LOGIN PASSWORD 'pä ss'; CREATE ROLE plain SUPERUSER LOGIN PASSWORD 'pä ss';
         SET password_encryption = md5; CREATE ROLE hashed SUPERUSER LOGIN PASSWORD 'pä ss';
         INSERT INTO t SELECT n, repeat('x', n * 1000) FROM generate_series(1, 200, 20) n",
    );
    let mirror = |user: &str, password: Option<&str>, options: &str| {
        let url = pair.source.url().replace("postgres@", &format!("{user}@")) + options;
        let mut command = pair.replica.command("mirror", &[&url, "--until-caught-up"]);
        command.envs(password.map(|password| ("UPFUSE_SOURCE_PASSWORD", password)));
        let finished = pair.replica.spawn(&mut command).wait();
        assert!(password.is_none_or(|password| !finished.err.contains(password)));
        finished
    };
    mirror("postgres", None, "?sslmode=require").fails(&["does not offer TLS"]);

    for name in ["server.crt", "server.key"] {
        let contents = std::fs::read(folder.path().join(name)).unwrap();
        pair.source.write_file(name, &contents);
    }
    let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all scram 127.0.0.1/32 scram-sha-256
                 hostssl all hashed 127.0.0.1/32 md5\nhostssl all plain 127.0.0.1/32 password\n";
    pair.source.write_file("pg_hba.conf", rules.as_bytes());
    pair.run("ALTER SYSTEM SET ssl = on");
    pair.source.restart_in_order();

    let right = Some("pä ss");
    let trusting = |file: &str| format!("?sslmode=verify-full&sslrootcert={file}");
    mirror("scram", None, "").fails(&["UPFUSE_SOURCE_PASSWORD"]);
    mirror("scram", Some("guess"), "").fails(&["password authentication failed"]);
    mirror("scram", right, "?sslmode=disable").fails(&["no encryption"]);
    mirror("scram", right, &trusting(&stranger)).fails(&["TLS", "certificate"]);
    for (user, options) in [
        ("scram", &*trusting(&authority)),
        ("hashed", "?sslmode=require"),
        ("plain", ""),
    ] {
        pair.run(&format!("UPDATE t SET v = v || '{user}'"));
        mirror(user, right, options).succeeds(&[]);
        pair.assert_same("t");
    }
}
