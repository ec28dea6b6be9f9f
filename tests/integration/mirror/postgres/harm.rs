//! What the mirror must not do to the source's own work.

use super::*;
use crate::mirror::servers::mysql::MySqlClient;

const PUBLISHED: &str = "SELECT tablename FROM pg_publication_tables ORDER BY 1";

#[test]
#[ignore = "needs PostgreSQL"]
fn the_mirror_refuses_to_be_a_synchronous_standby_at_its_start_and_later() {
    let source = Postgres::private_with(18, "synchronous_commit = local");
    let pair = Pair::on(source, &tables("t"));
    let set = |names: &str| {
        pair.run(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{names}'\nSELECT pg_reload_conf()"
        ));
        let query = "SHOW synchronous_standby_names";
        wait_until("it is set", || pair.source.run(query) == [names]);
    };
    let words = ["synchronous_standby_names matches the mirror"];
    set("*");
    pair.replica.mirror(&[]).fails(&words);
    assert_eq!(pair.source.run("SELECT FROM pg_replication_slots"), [""; 0]);

    set("upfuse_standby");
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    set("ANY 1 (other, *)");
    mirror.wait().fails(&words);
    pair.wait_for_source("count(*) = 0 FROM pg_stat_replication");
    pair.replica.verify(&[]).succeeds(&[]);

    set("");
    assert_eq!(copied(&pair.change("DELETE FROM t WHERE id = 1")), "");
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_is_left_out_later_is_no_longer_published() {
    let pair =
        Pair::mirrored(&(tables("kept unlisted") + "CREATE TABLE excluded (k int PRIMARY KEY)"));
    let flags = ["--tables", "excluded,kept", "--exclude", "excluded"];
    pair.replica.mirror(&flags).succeeds(&[]);
    assert_eq!(pair.source.run(PUBLISHED), ["kept"]);
    pair.run(
        "ALTER TABLE excluded DROP CONSTRAINT excluded_pkey; UPDATE excluded SET k = 0
         ALTER TABLE unlisted SET UNLOGGED; DELETE FROM unlisted WHERE id = 1
         ALTER TABLE unlisted SET LOGGED",
    );
    let run = pair.replica.mirror(&["--tables", "*"]).succeeds(&[]);
    assert_eq!(copied(&run), "unlisted");
    pair.assert_same("kept unlisted");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn both_documented_ways_to_migrate_a_key_work_with_the_mirror_stopped_or_running() {
    let pair = Pair::mirrored(&tables("whole unlisted"));
    let migrate = |table: &str| {
        format!(
            "ALTER TABLE {table} DROP CONSTRAINT {table}_pkey; UPDATE {table} SET id = id + 1; \
             ALTER TABLE {table} ADD PRIMARY KEY (id)"
        )
    };
    let migrations = format!(
        "ALTER TABLE whole REPLICA IDENTITY FULL\n{}\nALTER TABLE whole REPLICA IDENTITY DEFAULT
         ALTER PUBLICATION {} DROP TABLE unlisted; {}",
        migrate("whole").replace("; ", "\n"),
        pair.slot(),
        migrate("unlisted"),
    );
    pair.change(&migrations);
    pair.assert_same("whole unlisted");
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    pair.run(&migrations);
    for table in ["whole", "unlisted"] {
        pair.wait_for_same(&mut mirror, table);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_loses_its_key_while_it_is_being_published_is_not_published() {
    let pair = Pair::mirrored(&tables("other"));
    pair.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    // This lock lets the mirror look at the table, and keeps it from being published.
    let mut migration = pair.source.session();
    migration.run("BEGIN; LOCK t IN SHARE MODE");
    let mut mirror = pair.replica.start(&[]);
    let locks = "FROM pg_locks JOIN pg_stat_activity USING (pid)
                 WHERE relation = 't'::regclass AND datname = current_database()";
    pair.wait_for_source(&format!("count(*) = 1 {locks} AND NOT granted"));
    mirror.signal(libc::SIGSTOP);
    migration.run("ALTER TABLE t DROP CONSTRAINT t_pkey; COMMIT");
    pair.wait_for_source(&format!("count(*) = 0 {locks}"));
    migration.run("UPDATE t SET id = 2; ALTER TABLE t ADD PRIMARY KEY (id)");
    mirror.signal(libc::SIGCONT);
    pair.wait_for_same(&mut mirror, "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_retained_log_is_still_measured_while_a_table_is_blocked() {
    let pair = Pair::on(Postgres::shared(), "CREATE TABLE t (d date PRIMARY KEY)");
    let server = crate::server::Server::start(&["--mirror", &pair.source.url()]);
    let mut client = MySqlClient::connect(server.mysql_port).unwrap();
    let read = "SELECT count(*) FROM public.t";
    wait_until("the copy ends", || client.try_run(read).is_ok());
    pair.run("INSERT INTO t VALUES ('infinity')");
    wait_until("the table is blocked", || {
        (client.try_run(read)).is_err_and(|error| error.contains("t.d holds infinity"))
    });
    let retained = "SELECT retained_log_bytes FROM system.mirror";
    let before = client.run(retained);
    wait_until("the figure moves", || {
        pair.run("SELECT pg_logical_emit_message(true, 'test', 'more')");
        let now = client.run(retained);
        now != before && now[0].parse::<u64>().is_ok()
    });
}
