//! Publications that the administrator makes, and ones that are changed behind the mirror's back.

use super::*;

/// Logs the mirror in as a new role that has no privileges.
fn as_reader(pair: &mut Pair) -> String {
    let role = format!("reader_{}", pair.source.name());
    pair.run(&format!(
        "CREATE ROLE {role} LOGIN; ALTER ROLE {role} SET default_transaction_read_only = on"
    ));
    pair.replica.url = pair.replica.url.replace("postgres@", &format!("{role}@"));
    role
}

fn works_with_the_printed_sql(version: u32) {
    let sql = tables("t") + &partitioned("p") + "CREATE TABLE skipped (unrelated int)";
    let mut pair = Pair::on(Postgres::shared_with(version), &sql);
    let role = as_reader(&mut pair);
    let flags = ["--exclude", "skipped"];
    let statements = pair.apply_fixes(&pair.replica.mirror(&flags).fails(&[]));
    let options = match version {
        18 => " WITH (publish_generated_columns = stored)",
        _ => "",
    };
    let least = [
        format!("ALTER ROLE \"{role}\" REPLICATION;"),
        format!("GRANT SELECT ON \"public\".\"p\" TO \"{role}\";"),
        format!("GRANT SELECT ON \"public\".\"t\" TO \"{role}\";"),
        format!("CREATE PUBLICATION \"upfuse\" FOR TABLE ONLY public.p, ONLY public.t{options};"),
    ];
    assert_eq!(statements, least);
    assert_eq!(copied(&pair.replica.mirror(&flags).succeeds(&[])), "p t");

    pair.run(&tables("late").replace('\n', " "));
    pair.run(
        "UPDATE t SET a = 0; DROP TABLE p_0; CREATE TABLE x (LIKE p); INSERT INTO x VALUES (25)
         ALTER TABLE p ATTACH PARTITION x DEFAULT",
    );
    let refused = pair.replica.mirror(&[]).fails(&["lacks table public.late"]);
    assert_eq!(copied(&refused), "");
    pair.assert_same("t p");
    assert_eq!(pair.apply_fixes(&refused).len(), 2);
    assert_eq!(copied(&pair.replica.catch_up()), "late");
    pair.replica.verify(&[]).succeeds(&[]);

    pair.replica
        .mirror(&["--exclude", "skipped,t"])
        .succeeds(&[]);
    let mut detach = pair
        .replica
        .command("mirror", &[&pair.replica.url, "--detach"]);
    pair.replica.spawn(&mut detach).wait().succeeds(&[]);
    let listed = "SELECT prrelid::regclass::text FROM pg_publication_rel ORDER BY 1";
    assert_eq!(pair.source.run(listed), ["late", "p", "t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_read_only_role_works_with_just_the_printed_sql_on_18() {
    works_with_the_printed_sql(18);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_read_only_role_works_with_just_the_printed_sql_on_15() {
    works_with_the_printed_sql(15);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_named_publication_may_keep_a_column_on_the_server_and_may_not_filter_rows() {
    let mut pair = Pair::on(Postgres::shared(), &(tables("t some_") + &partitioned("p")));
    let role = as_reader(&mut pair);
    pair.run(&format!(
        "ALTER ROLE {role} REPLICATION; GRANT SELECT ON some_, p TO {role}; GRANT SELECT (id, a, c) ON t TO {role}
         CREATE PUBLICATION \"It's, ours\" FOR TABLE t (id, a, c), some_ WHERE (id > 1), p WITH (publish_via_partition_root)"
    ));
    let url = pair.replica.url.clone();
    pair.replica.url += "?publication=It's,%20ours";
    let refused = pair.replica.mirror(&[]).fails(&[
        "--exclude t.b",
        "only some rows or columns of public.some_",
        "hides which partition",
    ]);
    let fixes = refused.err.replace("GRANT SELECT", "not");
    pair.apply_fixes(&Finished {
        err: fixes,
        ..refused
    });
    let flags = ["--exclude", "t.b", "--chunks-per-table", "2"];
    pair.replica.mirror(&flags).succeeds(&[]);

    pair.replica.url = format!("{url}?publication=another");
    pair.replica.mirror(&[]).fails(&["--resync '*'"]);
    pair.replica.url = url;
    let run = pair.change("ALTER TABLE t ADD d int; UPDATE some_ SET a = 0; ALTER TABLE t DROP d\nUPDATE t SET a = 0, b = 'z'");
    assert_eq!(copied(&run), "");
    assert_eq!(
        pair.rows("SELECT * FROM t ORDER BY id"),
        ["1 0 1.5", "2 0 2.5"]
    );
    pair.assert_same("some_ p");
}

fn notices_changes_that_were_undone(version: u32) {
    let all = "columns filtered relisted unlogged";
    let pair = Pair::on(
        Postgres::shared_with(version),
        &tables(&format!("{all} untouched")),
    );
    pair.replica.catch_up();
    let alter = format!("ALTER PUBLICATION {}", pair.slot());
    let run = pair.change(&format!(
        "{alter} DROP TABLE columns, filtered, relisted, unlogged
         {alter} ADD TABLE columns (id, b), filtered WHERE (id > 1); ALTER TABLE unlogged SET UNLOGGED
         UPDATE columns SET a = 0; UPDATE filtered SET a = 0; UPDATE relisted SET a = 0; UPDATE unlogged SET a = 0
         {alter} DROP TABLE columns, filtered; ALTER TABLE unlogged SET LOGGED
         {alter} ADD TABLE columns, filtered, relisted, unlogged"
    ));
    assert_eq!(copied(&run), all);
    pair.assert_same(all);

    let everything = "SET (publish = 'insert, update, delete, truncate')";
    pair.change(&format!(
        "{alter} SET (publish = 'insert')\nDELETE FROM untouched WHERE id = 1\n{alter} {everything}"
    ));
    pair.assert_same("untouched");

    // While it leaves out changes, no table can be read.
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    pair.run(&format!(
        "{alter} SET (publish = 'insert')\nDELETE FROM untouched"
    ));
    mirror.says(everything);
    pair.assert_blocked("untouched", "leaves out");
    pair.run(&format!("{alter} {everything}"));
    pair.wait_for_same(&mut mirror, "untouched");
    mirror.stop();

    // Version 18 skips the changes of that time, and older ones refuse to go past them.
    pair.replica.catch_up();
    let name = pair.slot();
    pair.run(&format!(
        "{alter} RENAME TO aside\nDELETE FROM relisted\nALTER PUBLICATION aside RENAME TO {name}"
    ));
    if version < 18 {
        pair.replica.mirror(&[]).fails(&["dropped or renamed"]);
        pair.replica.mirror(&["--resync", "*"]).succeeds(&[]);
    }
    pair.replica.catch_up();
    pair.assert_same("relisted");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_publication_that_is_changed_and_changed_back_costs_a_copy_on_18() {
    notices_changes_that_were_undone(18);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_publication_that_is_changed_and_changed_back_costs_a_copy_on_15() {
    notices_changes_that_were_undone(15);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_slips_out_of_a_publication_of_a_schema_or_of_all_is_copied_again() {
    for (scope, expected) in [
        ("TABLES IN SCHEMA public", "moved unlogged"),
        ("ALL TABLES", "unlogged"),
    ] {
        let pair = Pair::mirrored(&format!(
            "{} {} CREATE SCHEMA aside; CREATE TABLE aside.p (LIKE p);
             CREATE PUBLICATION upfuse FOR {scope}",
            tables("moved unlogged untouched"),
            partitioned("p")
        ));
        let run = pair.change(
            "ALTER TABLE moved SET SCHEMA aside; ALTER TABLE unlogged SET UNLOGGED
             DELETE FROM aside.moved WHERE id = 1; DELETE FROM unlogged WHERE id = 1
             ALTER TABLE aside.moved SET SCHEMA public; ALTER TABLE unlogged SET LOGGED
             INSERT INTO aside.p VALUES (3); UPDATE p SET a = 0; UPDATE untouched SET a = 0",
        );
        assert_eq!(copied(&run), expected);
        pair.assert_same("moved unlogged untouched p");
        if scope != "ALL TABLES" {
            pair.change(&format!(
                "ALTER PUBLICATION upfuse DROP {scope}\nDELETE FROM p\nALTER PUBLICATION upfuse ADD {scope}"
            ));
            pair.assert_same("p");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_printed_sql_grants_no_excluded_column() {
    let mut pair = Pair::on(Postgres::shared(), &partitioned("p"));
    let role = as_reader(&mut pair);
    let flags = ["--exclude", "p.b", "--chunks-per-table", "2"];
    pair.apply_fixes(&pair.replica.mirror(&flags).fails(&[]));
    let may_read = format!("SELECT has_column_privilege('{role}', 'p', 'b', 'SELECT')");
    assert_eq!(pair.source.run(&may_read), ["f"]);
    pair.replica.mirror(&flags).succeeds(&[]);
    assert_eq!(copied(&pair.change("VACUUM FULL p_1")), "");
    assert_eq!(pair.rows("SELECT count(*), sum(a) FROM p"), ["3 600"]);
}
