//! Statements whose work must grow no faster than they do. Work is counted in allocations.

use super::allocations::{alone, calls};
use super::chain;
use crate::support::{Client, temporary_database};

fn work_of(client: &mut Client, sql: &str) -> usize {
    let start = calls();
    client.run(sql);
    calls() - start
}

fn conditions(count: usize) -> [String; 6] {
    let (list, any) = (
        |term| chain(count, ", ", term),
        |term| chain(count, " OR ", term),
    );
    type Term = fn(usize) -> String;
    [
        format!("id IN ({})", list((|n| format!("{}", 3 * n)) as Term)),
        format!("s NOT IN ({})", list(|n| format!("'n{n}'"))),
        format!("(a, b) IN ((NULL, 0), {})", list(|n| format!("({n}, {n})"))),
        any((|n| format!("(a = {n} AND {n} = b)")) as Term),
        any(|n| format!("(id > {n} AND a < -{n})")),
        chain(count, " AND ", |n| format!("a <> {n}")),
    ]
}

#[test]
fn long_lists_and_chains_take_linear_work_and_stay_out_of_the_plan() {
    alone(|| {
        let (database, _folder) = temporary_database();
        let mut client = Client::of(&database);
        client.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, s STRING)");
        client.run("INSERT INTO t SELECT number, nullif(number % 9, 0), number, 'n' || number FROM numbers(200)");
        for (short, long) in conditions(200).iter().zip(conditions(1000)) {
            // There, the optimizer would compare each item with each other.
            let plan = client.run(&format!("EXPLAIN SELECT id FROM t WHERE {long}"));
            assert!(plan.concat().len() < 300, "{:.500}", plan.concat());
            for verb in ["SELECT id FROM t", "UPDATE t SET s = ''", "DELETE FROM t"] {
                let [small, large] = [short, &long].map(|condition| {
                    client.run("BEGIN");
                    let work = work_of(&mut client, &format!("{verb} WHERE {condition}"));
                    client.run("ROLLBACK");
                    work
                });
                println!("{small} and {large} for {verb} WHERE {short:.40}");
                assert!(large < 6 * small);
            }
        }
    });
}

#[test]
fn a_list_with_nulls_is_not_searched_for_each_row() {
    alone(|| {
        let (database, _folder) = temporary_database();
        let mut client = Client::of(&database);
        let list = chain(100, ", ", |n| format!("({n}, {n})"));
        let [few, many] = [10, 20_000].map(|rows| {
            let condition = format!("(number, -number) IN ((NULL, 1), {list})");
            work_of(
                &mut client,
                &format!("SELECT count({condition}) FROM numbers({rows})"),
            )
        });
        assert!(many < few + 5000, "{few} and {many}");
    });
}

#[test]
fn a_list_of_whole_keys_reads_only_their_rows() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b)) row_per_block = 100");
    client.run("INSERT INTO t SELECT number % 100, number // 100 FROM numbers(10000)");
    for condition in [
        format!(
            "(b, a) IN ({})",
            chain(50, ", ", |n| format!("({n}, {})", n % 5))
        ),
        chain(50, " OR ", |n| format!("(a = {} AND b = {n})", n % 5)),
    ] {
        let plan = client.run(&format!(
            "EXPLAIN ANALYZE SELECT * FROM t WHERE {condition}"
        ));
        let scan = plan.last().unwrap();
        assert!(
            scan.contains("blocks=5 of 100") && scan.contains("output_rows=50,"),
            "{scan}"
        );
    }
}

fn wide_table(client: &mut Client, columns: usize) {
    let types = ["INT", "STRING", "TIMESTAMP", "JSON", "ARRAY(STRING)"];
    let values = [
        "7",
        "'a text that is no short one'",
        "'2024-01-31'",
        "'{\"a\":1}'",
        "['x']",
    ];
    let declared = chain(columns, ", ", |n| format!("C{n} {}", types[n % 5]));
    client.run(&format!(
        "CREATE OR REPLACE TABLE w (id INT PRIMARY KEY, {declared})"
    ));
    let row = chain(columns, ", ", |n| values[n % 5].to_owned());
    client.run(&format!("INSERT INTO w VALUES (1, {row}), (2, {row})"));
    client.run("INSERT INTO w (id) VALUES (3)");
}

/// The searches that make planning quadratic allocate nothing, so this looks at the plan.
#[test]
fn a_wide_table_passes_on_as_one_the_columns_that_a_query_does_not_name() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    wide_table(&mut client, 220);
    let plan = client.run("EXPLAIN SELECT * FROM w WHERE id = 1 AND c0 = 7");
    let [.., bundling, scan] = &plan[..] else {
        panic!("{plan:?}");
    };
    assert!(
        bundling.contains("bundle(c1@") && scan.contains("ScanExec"),
        "{plan:?}"
    );
    assert!(!plan[..plan.len() - 2].concat().contains("c1@"), "{plan:?}");
}

#[test]
fn a_wide_table_gives_what_it_would_through_a_subquery() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    wide_table(&mut client, 220);
    client.run("SET timezone = 'Asia/Tokyo'");
    client.run("UPDATE w SET c5 = c0 + id, c1 = c6 || '!' WHERE id < 3 AND c10 = 7");
    assert_eq!(
        client.run("SELECT c1, c5, c216, c218 FROM w WHERE id = 2"),
        ["a text that is no short one! 9 a text that is no short one {\"a\":1}"]
    );
    let reversed = chain(220, ", ", |n| format!("w.c{}", 219 - n));
    for sql in [
        "SELECT * FROM w ORDER BY id DESC LIMIT 2".to_owned(),
        "SELECT * FROM w WHERE id > 5".to_owned(),
        "SELECT * FROM w ORDER BY 7 DESC".to_owned(),
        "SELECT c0 / 3, w.*, id, c1, row_number() OVER (ORDER BY c5) FROM w ORDER BY id".to_owned(),
        "SELECT * FROM w WHERE EXISTS (SELECT 1 FROM numbers(9) WHERE number = c5)".to_owned(),
        format!("SELECT {reversed}, c5 AS id, c5 AS Other FROM w ORDER BY id DESC"),
    ] {
        let [bundled, spelled] = [
            sql.clone(),
            sql.replace("FROM w", "FROM (SELECT * FROM w) w"),
        ]
        .map(|sql| futures::executor::block_on(client.0.query(&sql)).unwrap());
        let rows = [&bundled, &spelled].map(|batches| crate::support::text_rows(batches));
        assert_eq!(rows[0], rows[1], "{sql:.100}");
        let schemas = [&bundled, &spelled].map(|batches| batches.first().map(|it| it.schema()));
        assert_eq!(schemas[0], schemas[1], "{sql:.100}");
    }
    let error = client
        .error("SELECT * FROM w WHERE missing = 1")
        .to_string();
    assert!(error.contains("the columns are id, c0, c1"), "{error}");
}

#[test]
fn null_safe_equalities_that_are_spelled_out_are_the_keys_of_a_join() {
    alone(|| {
        let (database, _folder) = temporary_database();
        let mut client = Client::of(&database);
        client.run("CREATE TABLE t AS SELECT nullif(number, 0)::INT AS a, 'n' || nullif(number, 1) AS b, 0 AS v FROM numbers(3000)");
        client.run("CREATE TABLE s AS SELECT a::BIGINT AS a, b FROM t");
        let short = "t.a IS NOT DISTINCT FROM s.a AND t.b IS NOT DISTINCT FROM s.b";
        let long = "(t.a = s.a OR (t.a IS NULL AND s.a IS NULL)) AND (s.b IS NULL AND t.b IS NULL OR t.b = s.b)";
        for statement in [
            "MERGE INTO t USING s ON $ WHEN MATCHED THEN UPDATE SET v = v + 1",
            "UPDATE t SET v = v + 1 FROM s WHERE $",
            "DELETE FROM t USING s WHERE $",
            "SELECT count(*) FROM t LEFT JOIN s ON $",
            "SELECT count(*) FROM t WHERE EXISTS (SELECT 1 FROM s WHERE $)",
        ] {
            let [short, long] = [short, long].map(|condition| {
                client.run("BEGIN");
                let work = work_of(&mut client, &statement.replace('$', condition));
                client.run("ROLLBACK");
                work
            });
            println!("{long} against {short} for {statement}");
            assert!(long < short * 3 / 2);
        }
    });
}
