//! Files whose plain reading would lose or bend data, and ordinary ones that need an option.

use super::Workspace;

fn with_table(columns: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace
        .sql(&format!("CREATE TABLE t ({columns})"))
        .succeeds(&[]);
    workspace
}

#[test]
fn a_wildcard_never_swaps_columns() {
    let workspace = with_table("id INT PRIMARY KEY, qty INT, price INT");
    workspace.write("f.csv", "id,price,qty\n1,50,2\n");
    workspace.write("right.csv", "id,qty,price\n2,3,60\n");
    workspace
        .sql("COPY (FROM 'f.csv') TO 'f.parquet'")
        .succeeds(&[]);
    for statement in [
        "COPY t FROM 'f.csv'",
        "COPY t (id, qty, price) FROM 'f.parquet'",
        "REPLACE INTO t SELECT * FROM 'f.csv'",
        "INSERT INTO t SELECT * FROM 'f.csv' WHERE id > 0",
        "INSERT INTO t FROM 'f.csv'",
        "INSERT OVERWRITE t SELECT * FROM read_csv('f.csv') ORDER BY id LIMIT 5",
        "REPLACE INTO t SELECT f.* FROM 'f.parquet' f JOIN numbers(3) ON number = id",
        "REPLACE INTO t SELECT * FROM (SELECT * FROM 'f.csv') s",
        "REPLACE INTO t WITH s AS (SELECT * FROM 'f.csv') SELECT * FROM s",
        "REPLACE INTO t SELECT * FROM 'right.csv' UNION ALL SELECT * FROM 'f.csv'",
        "REPLACE INTO t SELECT * FROM (SELECT * FROM 'right.csv' UNION ALL SELECT * FROM 'f.csv') u",
        "INSERT INTO t SELECT * FROM 'f.csv' ON CONFLICT DO NOTHING",
        "CREATE VIEW v AS SELECT * FROM 'f.csv'; REPLACE INTO t SELECT * FROM v",
        "CREATE TABLE u (id INT, qty INT, price INT) AS SELECT * FROM 'f.csv'",
        "MERGE INTO t USING 'f.csv' s ON t.id = s.id WHEN NOT MATCHED THEN INSERT",
    ] {
        workspace
            .sql(statement)
            .fails(&["price would fill the column qty", "BY NAME"]);
    }
    assert!(workspace.rows("FROM t").is_empty());
    for (statement, row) in [
        ("COPY t BY NAME FROM 'f.csv'", "1,2,50"),
        ("COPY t (id, price, qty) FROM 'f.csv'", "1,2,50"),
        (
            "REPLACE INTO t BY NAME SELECT * FROM 'f.csv' WHERE id > 0",
            "1,2,50",
        ),
        (
            "REPLACE INTO t SELECT * FROM 'right.csv' WHERE id > 0",
            "2,3,60",
        ),
        (
            "REPLACE INTO t SELECT id, price, qty FROM 'f.csv'",
            "1,50,2",
        ),
        (
            "REPLACE INTO t SELECT * FROM (SELECT id, price, qty FROM 'f.csv') s",
            "1,50,2",
        ),
    ] {
        assert_eq!(
            workspace.rows(&format!("DELETE FROM t; {statement}; FROM t")),
            [row],
            "{statement}"
        );
    }
}

#[test]
fn a_file_without_a_header_never_loses_its_first_row() {
    let workspace = with_table("name STRING PRIMARY KEY, city STRING, age INT");
    workspace.write("f.csv", "ann,Rome,\nbob,Oslo,40\n");
    for statement in [
        "COPY t FROM 'f.csv'",
        "REPLACE INTO t SELECT * FROM 'f.csv'",
        "REPLACE INTO t SELECT * FROM 'f.csv' WHERE true",
    ] {
        workspace
            .sql(statement)
            .fails(&["f.csv", "input_header = 'no'"]);
    }
    workspace.replace(&["f.csv"]).fails(&["--header no"]);
    let rows = workspace.rows("COPY t FROM 'f.csv' (HEADER false); SELECT * FROM t ORDER BY name");
    assert_eq!(rows, ["ann,Rome,", "bob,Oslo,40"]);
    let listed = "DELETE FROM t; COPY t (city, name, age) FROM 'f.csv' (HEADER false); SELECT * FROM t ORDER BY name";
    assert_eq!(workspace.rows(listed), ["Oslo,bob,40", "Rome,ann,"]);
    // No age is a word, so this row is a header, though of other names.
    workspace.write("f.csv", "who,place,years\ncy,Bonn,7\n");
    assert_eq!(
        workspace.rows("DELETE FROM t; COPY t FROM 'f.csv'; FROM t"),
        ["cy,Bonn,7"]
    );
}

#[test]
fn a_leading_marker_deletes_in_a_file_without_a_header() {
    let workspace = with_table("id INT PRIMARY KEY, name STRING");
    workspace.write("f.csv", "D,2,b\nU,3,c\n");
    let fill = "INSERT OVERWRITE t VALUES (1, 'a'), (2, 'b')";
    workspace.sql(fill).succeeds(&[]);
    workspace
        .replace(&["f.csv", "--header", "no", "--delete-when", "column1 = 'D'"])
        .succeeds(&["1 deleted"]);
    assert_eq!(
        workspace.rows("SELECT * FROM t ORDER BY id"),
        ["1,a", "3,c"]
    );
    let replace =
        "SET input_header = 'no'; REPLACE INTO t DELETE WHEN column1 = 'D' SELECT * FROM 'f.csv'";
    assert_eq!(
        workspace.rows(&format!("{fill}; {replace}; SELECT * FROM t ORDER BY id")),
        ["1,a", "3,c"]
    );
}

#[test]
fn the_error_for_a_pandas_index_names_both_ways_out() {
    let workspace = with_table("id INT PRIMARY KEY, name STRING");
    workspace
        .write("rows.csv", ",id,name\n0,7,a\n")
        .write("keyed.csv", ",name\n8,b\n");
    workspace
        .replace(&["rows.csv"])
        .fails(&["--ignore-columns column1"]);
    workspace
        .replace(&["keyed.csv"])
        .fails(&["--index-column id"]);
    for statement in ["COPY t FROM 'rows.csv'", "COPY t BY NAME FROM 'rows.csv'"] {
        workspace
            .sql(statement)
            .fails(&["input_ignore_columns = 'column1'"]);
    }
    workspace
        .replace(&["rows.csv", "--ignore-columns", "column1"])
        .succeeds(&[]);
    workspace
        .replace(&["keyed.csv", "--index-column", "id"])
        .succeeds(&[]);
    assert_eq!(
        workspace.rows("SELECT * FROM t ORDER BY id"),
        ["7,a", "8,b"]
    );
}

#[test]
fn a_column_in_doubt_fails_only_the_statements_that_use_it() {
    let workspace = with_table("id INT PRIMARY KEY");
    workspace.write("f.csv", "id,day\n1,1/31/24\n2,2/1/24\n");
    assert_eq!(
        workspace.rows("SELECT count(*), max(id) FROM 'f.csv'"),
        ["2,2"]
    );
    workspace
        .sql("INSERT INTO t SELECT id FROM 'f.csv'")
        .succeeds(&["2 rows added"]);
    let merge = "MERGE INTO t USING 'f.csv' s ON t.id = s.id WHEN MATCHED THEN DELETE";
    workspace.sql(merge).succeeds(&["2 deleted"]);
    workspace
        .sql("SELECT day FROM 'f.csv'")
        .fails(&["line 2", "input_base_year"]);
    workspace
        .run(&["replace", "db", "u", "f.csv", "--on", "id"])
        .fails(&["--base-year"]);
    assert_eq!(workspace.rows("SHOW TABLES"), ["t"]);
}

#[test]
fn a_column_that_was_empty_takes_the_type_of_its_first_values() {
    let files = || {
        let workspace = Workspace::new();
        workspace.write("first.csv", "id,n,note\n1,,a\n");
        workspace.write("later.csv", "id,n,note\n2,9,b\n3,10,c\n");
        workspace.write("words.csv", "id,n,note\n4,nine,d\n");
        workspace
    };
    let largest = "SELECT max(n), max(note), count(*) FROM t";
    let workspace = files();
    for file in ["first.csv", "first.csv"] {
        workspace.replace(&[file, "--on", "id"]).succeeds(&[]);
    }
    workspace
        .replace(&["later.csv", "--prepare", "out.json"])
        .fails(&["MODIFY COLUMN n BIGINT"]);
    workspace.replace(&["later.csv"]).succeeds(&[]);
    assert_eq!(workspace.rows(largest), ["10,c,3"]);
    assert_eq!(workspace.rows("SELECT * FROM t WHERE id = 1"), ["1,,a"]);

    let create = "CREATE OR REPLACE TABLE t AS SELECT * FROM 'first.csv'";
    for load in [
        "COPY t FROM 'later.csv'",
        "INSERT INTO t SELECT * FROM 'later.csv' WHERE id > 0",
    ] {
        assert_eq!(
            workspace.rows(&format!("{create}; {load}; {largest}")),
            ["10,c,3"]
        );
    }
    let words_first =
        format!("{create}; COPY t FROM 'words.csv'; COPY t FROM 'later.csv'; {largest}");
    assert_eq!(workspace.rows(&words_first), ["nine,d,4"]);
    for load in [
        "UPDATE t SET n = 'x'; COPY t FROM 'later.csv'",
        "MERGE INTO t USING 'later.csv' s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *",
    ] {
        workspace
            .sql(&format!("{create}; {load}"))
            .fails(&["MODIFY COLUMN n BIGINT"]);
    }
    let chosen =
        format!("ALTER TABLE t MODIFY COLUMN n STRING; COPY t FROM 'later.csv'; {largest}");
    assert_eq!(workspace.rows(&chosen), ["9,c,3"]);

    let workspace = files();
    workspace.write("header.csv", "id,n,note\n");
    for file in ["header.csv", "later.csv"] {
        workspace.replace(&[file, "--on", "id"]).succeeds(&[]);
    }
    assert_eq!(
        workspace.rows("SELECT max(n), max(id) + 1 FROM t"),
        ["10,4"]
    );
}

#[test]
fn notes_reach_standard_error_once_and_show_warnings() {
    let workspace = with_table("id INT PRIMARY KEY, n INT");
    workspace.write("f.csv", "Report\n\nid,n\n1,2\n");
    let run = workspace
        .sql("COPY t FROM 'f.csv'; SHOW WARNINGS; SHOW WARNINGS; SELECT 1 AS one; SHOW WARNINGS");
    let note = "f.csv, line 3: took this as the header, and what is above as a title (input_skip_rows overrides)";
    let run = run.succeeds(&[&format!("note: {note}")]);
    assert_eq!(run.err.matches("note:").count(), 1);
    let (names, row) = ("Level,Code,Message\n", format!("Note,1105,\"{note}\"\n"));
    assert_eq!(run.out, format!("{names}{row}{names}{row}one\n1\n{names}"));
}

#[test]
fn a_timestamp_beyond_any_calendar_is_named_by_its_count() {
    use arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
    use upfuse_formats::output::{OutputOptions, write_file};

    let workspace = Workspace::new();
    let moments: ArrayRef = std::sync::Arc::new(TimestampMillisecondArray::from(vec![0, 1 << 62]));
    let batch = RecordBatch::try_from_iter([("at", moments)]).unwrap();
    let path = workspace.path("f.parquet").display().to_string();
    let (options, schema) = (OutputOptions::default(), batch.schema());
    write_file(&path, &options, schema, &mut [Ok(batch)].into_iter()).unwrap();
    let count = "row 2: the value 4611686018427387904 milliseconds from 1970";
    workspace
        .sql("FROM 'f.parquet'")
        .fails(&[count, "column at"]);
}
