//! Folders, partitions, buckets and Arrow files, from the command line.

use super::{Run, Workspace};

/// `out/region=…/day=…/part-0.csv`, with one row each.
fn partitioned() -> Workspace {
    let workspace = Workspace::new();
    for (id, folder) in (1..).zip(["eu/day=9", "eu/day=10", "us/day=9"]) {
        let folder = format!("out/region={folder}");
        std::fs::create_dir_all(workspace.path(&folder)).unwrap();
        workspace.write(&format!("{folder}/part-0.csv"), format!("id,v\n{id},x\n"));
    }
    workspace.write("out/_SUCCESS", "");
    workspace
}

#[test]
fn one_part_of_a_partitioned_export_keeps_the_columns_of_its_folders() {
    let workspace = partitioned();
    workspace.replace(&["out", "--on", "id"]).succeeds(&[]);
    let part = "out/region=eu/day=9/part-0.csv";
    workspace.write(part, "id,v\n1,y\n");
    workspace.replace(&[part]).succeeds(&[]);
    let all = ["1,y,eu,9", "2,x,eu,10", "3,x,us,9"];
    assert_eq!(workspace.rows("SELECT * FROM t ORDER BY id"), all);
    workspace
        .replace(&[part, "--partitions", "no"])
        .fails(&["region"]);

    let statements = "CREATE TABLE a (id INT PRIMARY KEY, v STRING, region STRING, day INT);
        COPY a FROM 'out'; REPLACE INTO a SELECT * FROM 'out/*' WHERE day > 9;
        MERGE INTO a USING 'out/' ON a.id = `out`.id WHEN MATCHED THEN UPDATE SET day = `out`.day;
        CREATE TABLE b (id INT PRIMARY KEY, v STRING);
        CREATE TABLE c (region STRING, id INT PRIMARY KEY, day INT, v STRING)";
    workspace.sql(statements).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT * FROM a ORDER BY id"), all);
    workspace
        .run(&["replace", "db", "b", "out"])
        .succeeds(&["left out the folders region"]);
    // As Hive writes them.
    workspace.write(part, "1,z\n");
    workspace
        .run(&["replace", "db", "c", part, "--header", "no"])
        .succeeds(&[]);
    assert_eq!(workspace.rows("SELECT * FROM c"), ["eu,1,9,z"]);
}

#[test]
fn files_whose_folders_fail_a_condition_are_never_opened() {
    let workspace = partitioned();
    workspace.write("out/region=us/day=9/broken.parquet", "PAR1 and no more");
    workspace.sql("FROM 'out'").fails(&["broken.parquet"]);
    for (query, rows) in [
        (
            "SELECT id FROM 'out' WHERE region = 'eu' AND v = 'x' ORDER BY id",
            "1 2",
        ),
        ("SELECT id + 1 AS n FROM 'out' o WHERE o.Day > 9", "3"),
        (
            "SELECT id FROM read_file('out') WHERE upper(region) = 'EU' AND day IN (9, 11)",
            "1",
        ),
        ("SELECT count(*) FROM 'out' WHERE region = 'none'", "0"),
        (
            "SELECT f.id FROM numbers(3) n JOIN 'out' f ON f.id = n.number WHERE f.day = 10",
            "2",
        ),
    ] {
        assert_eq!(workspace.rows(query).join(" "), rows, "{query}");
    }
}

#[test]
fn pruning_changes_no_answer() {
    let workspace = partitioned();
    std::fs::create_dir_all(workspace.path("out/region=7/day=__HIVE_DEFAULT_PARTITION__")).unwrap();
    workspace.write(
        "out/region=7/day=__HIVE_DEFAULT_PARTITION__/a.csv",
        "id,v,extra\n4,x,5\n",
    );
    for (query, rows) in [
        ("SELECT id FROM 'out' WHERE day IS NULL", "4"),
        (
            "SELECT id FROM 'out' WHERE day = 10 OR id = 3 ORDER BY id",
            "2 3",
        ),
        (
            "SELECT coalesce(extra, 0) FROM 'out' WHERE region = 'us'",
            "0",
        ),
        (
            "SELECT count(CASE WHEN region < '10' THEN 1 END) FROM 'out' WHERE region = '7'",
            "0",
        ),
        (
            "SELECT number FROM numbers(4) LEFT JOIN 'out' f ON id = number WHERE f.day IS NULL",
            "0",
        ),
        (
            "SELECT count(*) FROM (SELECT * FROM 'out') WHERE day = 9",
            "2",
        ),
    ] {
        assert_eq!(workspace.rows(query).join(" "), rows, "{query}");
    }
    let plan = workspace.sql("EXPLAIN SELECT id FROM (SELECT * FROM 'out') WHERE day = 9");
    assert!(plan.out.contains("parts=2"), "{}", plan.out);
}

#[test]
fn a_hidden_column_names_each_rows_file() {
    let workspace = partitioned();
    let name = "out/region=us/day=9/part-0.csv";
    let queries = [
        "SELECT *, _file_name FROM 'out' WHERE id = 3",
        "SELECT o.*, o._FILE_NAME FROM read_csv('out') o WHERE _file_name LIKE '%=us/%'",
        "SELECT `part-0`.*, _file_name FROM 'out/region=us/day=9/part-0.csv'",
    ];
    for query in queries {
        assert_eq!(
            workspace.rows(query),
            [format!("3,x,us,9,{name}")],
            "{query}"
        );
    }
    let load = "CREATE TABLE t (id INT, f STRING); INSERT INTO t SELECT id, _file_name FROM 'out/'";
    workspace.sql(load).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT f FROM t WHERE id = 3"), [name]);
    workspace.write("own.csv", "_file_name\nmine\n");
    assert_eq!(
        workspace.rows("SELECT _file_name FROM 'own.csv' WHERE _file_name > ''"),
        ["mine"]
    );
}

#[test]
fn an_arrow_stream_is_read_from_standard_input() {
    let workspace = Workspace::new();
    workspace
        .sql("COPY (SELECT 1 AS id, [2.5e0] AS list) TO 'a.arrows'")
        .succeeds(&[]);
    let stream = std::fs::read(workspace.path("a.arrows")).unwrap();
    workspace
        .pipe(stream, &["replace", "db", "t", "-", "--on", "id"])
        .succeeds(&[]);
    assert_eq!(workspace.rows("SELECT * FROM t"), ["1,[2.5]"]);
}

#[cfg(unix)]
#[test]
fn more_compressed_files_are_read_than_may_be_open_at_once() {
    let workspace = Workspace::new();
    // Each is larger than its share of memory.
    workspace
        .sql("COPY (SELECT repeat('x', 200000) AS v) TO '0.csv.gz'")
        .succeeds(&[]);
    for n in 1..100 {
        std::fs::copy(
            workspace.path("0.csv.gz"),
            workspace.path(&format!("{n}.csv.gz")),
        )
        .unwrap();
    }
    let script =
        r#"ulimit -n 64 && "$0" sql db --format csv -c "SELECT count(*) AS n FROM '*.gz'""#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_upfuse")]);
    let run = Run::from(command.current_dir(workspace.path(".")).output().unwrap());
    assert_eq!(run.succeeds(&[]).out, "n\n100\n");
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs MinIO"]
fn every_place_that_takes_a_file_takes_a_url() {
    use crate::minio;

    let (workspace, top) = (Workspace::new(), minio::new_location());
    let run = |arguments: &[&str]| {
        let arguments: Vec<_> = arguments.iter().map(|it| it.replace("TOP", &top)).collect();
        let mut command = workspace.command(&[]);
        Run::from(
            minio::confine(command.args(arguments), minio::port())
                .output()
                .unwrap(),
        )
    };
    let sql = |text: &str| run(&["sql", "db", "--format", "csv", "-c", text]);
    sql("COPY (SELECT number AS id, md5(number::STRING) AS v FROM numbers(100000))
            TO 'TOP/in/day=1/a.parquet' (COMPRESSION none);
        COPY (SELECT 100000 AS id, 'x' AS v) TO 'TOP/in/day=2/b.csv.gz';
        COPY (SELECT 100001 AS id, 'y' AS v) TO 'TOP/in/day=3/c.arrow';
        COPY (SELECT 'SELECT count(*) AS n FROM t' AS s) TO 'TOP/count.sql' (FORMAT csv, HEADER false)")
    .succeeds(&[]);
    sql("COPY (SELECT CAST(v AS INT) FROM 'TOP/in') TO 'TOP/in/day=2/b.csv.gz'").fails(&[]);
    let totals = sql("SELECT count(DISTINCT v) AS n, sum(day) AS d FROM 'TOP/in/*/*'");
    assert_eq!(totals.succeeds(&[]).out, "n,d\n100002,100005\n");

    run(&["replace", "db", "t", "TOP/in/day=1/", "--on", "id"]).succeeds(&[]);
    for day in ["2", "3"] {
        let (input, output) = (
            format!("TOP/in/day={day}/*"),
            format!("TOP/prepared/{day}.json"),
        );
        run(&["replace", "db", "t", &input, "--prepare", &output]).succeeds(&[]);
    }
    run(&["replace", "db", "t", "TOP/in", "--prepare", "TOP/count.sql"])
        .fails(&["would overwrite"]);
    run(&["commit", "db", "TOP/prepared/*.json"]).succeeds(&[]);
    let count = run(&["sql", "db", "--format", "csv", "-f", "TOP/count.sql"]);
    assert_eq!(count.succeeds(&[]).out, "n\n100002\n");
    sql("DELETE FROM t; COPY t FROM 'TOP/in/day=2'").succeeds(&[]);
    assert_eq!(workspace.rows("SELECT * FROM t"), ["100000,x,2"]);
    sql("FROM 'TOP/absent.csv'").fails(&["there is no file"]);
    sql("FROM 's3://no-such-bucket/in/'").fails(&["NoSuchBucket"]);
}
