//! `upfuse replace --prepare` and `upfuse commit`.

use super::Workspace;

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.sql("CREATE TABLE t (id INT PRIMARY KEY, s STRING); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
        .succeeds(&[]);
    workspace.write("low.csv", "id,s,gone\n1,x,false\n2,,true\n");
    workspace.write("high.csv", "id,s\n3,y\n4,z\n");
    workspace
}

#[test]
fn prepared_files_change_nothing_until_they_are_committed_once() {
    let workspace = workspace();
    workspace
        .replace(&["low.csv", "--delete-when", "gone", "--prepare", "low.json"])
        .succeeds(&["2 rows prepared in low.json"]);
    workspace
        .replace(&["high.csv", "--prepare", "high.json"])
        .succeeds(&[]);
    assert_eq!(
        workspace.rows("SELECT * FROM t ORDER BY id"),
        ["1,a", "2,b", "3,c"]
    );

    // As PowerShell would save it.
    let text = std::fs::read_to_string(workspace.path("high.json")).unwrap();
    let wide = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    workspace.write(
        "wide.json",
        wide.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    workspace
        .run(&["commit", "db", "low.json", "wide.json", "high.json"])
        .succeeds(&["1 row added", "2 replaced", "1 deleted", "1 prepared write"]);
    assert_eq!(
        workspace.rows("SELECT * FROM t ORDER BY id"),
        ["1,x", "3,y", "4,z"]
    );
    workspace.sql("DELETE FROM t WHERE id = 4").succeeds(&[]);
    workspace
        .run(&["commit", "db", "high.json"])
        .succeeds(&["committed before"]);
    assert_eq!(workspace.rows("SELECT count(*) FROM t"), ["2"]);
}

#[test]
fn refusals_name_the_files() {
    let workspace = workspace();
    for out in ["one.json", "two.json"] {
        workspace
            .replace(&["high.csv", "--prepare", out])
            .succeeds(&[]);
    }
    workspace
        .run(&["commit", "db", "one.json", "two.json"])
        .fails(&["one.json and two.json both have the key (id) = (3)"]);
    let text = std::fs::read_to_string(workspace.path("one.json")).unwrap();
    let end = text.len() - 40;
    workspace.write("cut.json", &text[..end]);
    workspace.write(
        "flipped.json",
        format!("{}01234{}", &text[..end], &text[end + 5..]),
    );
    workspace
        .run(&["commit", "db", "cut.json"])
        .fails(&["cut.json is no prepared write"]);
    workspace
        .run(&["commit", "db", "flipped.json"])
        .fails(&["flipped.json is damaged"]);
    workspace
        .run(&["commit", "db", "two.json", "none.json"])
        .fails(&["cannot read none.json"]);
    workspace
        .replace(&["high.csv", "--prepare", "no/folder.json"])
        .fails(&["cannot write no/folder.json"]);
    workspace
        .run(&[
            "replace",
            "db",
            "u",
            "high.csv",
            "--on",
            "id",
            "--prepare",
            "u.json",
        ])
        .fails(&["no table u"]);
    workspace
        .replace(&["high.csv", "--prepare", "u.json", "--add-columns"])
        .ends(2, &["--add-columns"]);
    assert!(!workspace.path("u.json").exists());
    assert_eq!(
        workspace.rows("SELECT * FROM t ORDER BY id"),
        ["1,a", "2,b", "3,c"]
    );
}

#[test]
fn only_an_empty_file_or_a_prepared_write_is_overwritten() {
    let workspace = workspace();
    workspace.write("rows.json", "{\"id\":9,\"s\":\"w\"}\n");
    for name in ["low.csv", "high.csv", "rows.json"] {
        let before = std::fs::read(workspace.path(name)).unwrap();
        workspace
            .replace(&["--prepare", name, "high.csv"])
            .fails(&["would overwrite", name]);
        assert_eq!(std::fs::read(workspace.path(name)).unwrap(), before);
    }
    workspace.write("out", "");
    for _ in 0..2 {
        workspace
            .replace(&["high.csv", "--prepare", "out"])
            .succeeds(&[]);
    }
    workspace
        .run(&["commit", "db", "out"])
        .succeeds(&["1 row added"]);
}

#[test]
fn a_dash_pipes_a_prepared_write() {
    let workspace = workspace();
    let prepared = workspace
        .replace(&["high.csv", "--prepare", "-"])
        .succeeds(&[]);
    assert!(!workspace.path("-").exists());
    workspace
        .pipe(prepared.out, &["commit", "db", "-"])
        .succeeds(&["1 row added"]);
}

#[test]
fn neither_step_creates_a_database() {
    let workspace = workspace();
    workspace
        .replace(&["high.csv", "--prepare", "a.json"])
        .succeeds(&[]);
    workspace
        .run(&["commit", "nodb", "a.json"])
        .fails(&["no database at nodb"]);
    workspace
        .run(&["replace", "nodb", "t", "high.csv", "--prepare", "b.json"])
        .fails(&["no database at nodb"]);
    assert!(!workspace.path("nodb").exists());
}

#[test]
fn a_part_that_lost_a_file_is_named_and_can_be_prepared_again() {
    let workspace = workspace();
    let folder = workspace.rows("SELECT location FROM system.tables WHERE name = 't'");
    let files = || -> Vec<_> {
        let entries = std::fs::read_dir(&folder[0]).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    workspace
        .replace(&["low.csv", "--delete-when", "gone", "--prepare", "low.json"])
        .succeeds(&[]);
    let prepare = || {
        workspace
            .replace(&["high.csv", "--prepare", "high.json"])
            .succeeds(&[])
    };
    let commit = || workspace.run(&["commit", "db", "low.json", "high.json"]);
    for kind in ["keys", "parquet"] {
        let before = files();
        prepare();
        let mut new = files().into_iter().filter(|file| !before.contains(file));
        let lost = new.find(|file| file.extension().unwrap() == kind);
        std::fs::remove_file(lost.unwrap()).unwrap();
        let refused = commit().fails(&["high.json, so prepare it again", "is missing"]);
        assert!(!refused.err.contains("backup"), "{}", refused.err);
    }
    prepare();
    commit().succeeds(&["1 row added"]);
}
