//! What SQL stored in each format goes on working. The scripts in `tests/fixtures` made the databases.

use std::path::Path;

use tempfile::TempDir;
use upfuse::Database;

use crate::support::Client;

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy(&entry.path(), &target),
            false => _ = std::fs::copy(entry.path(), target).unwrap(),
        }
    }
}

pub fn copy_fixture(version: u16, to: &Path) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    copy(&root.join(format!("tests/fixtures/format-{version}")), to);
}

fn open(folder: &TempDir) -> Client {
    Client::of(&Database::open(folder.path().to_str().unwrap()).unwrap())
}

fn format_1() -> (Client, TempDir) {
    let folder = TempDir::new().unwrap();
    copy_fixture(1, folder.path());
    (open(&folder), folder)
}

#[test]
fn a_view_keeps_its_meaning_and_so_does_its_shown_statement() {
    let (mut client, _folder) = format_1();
    assert_eq!(client.run("FROM halves"), ["3 1 abc"]);
    assert_eq!(client.run("SELECT half / 2 FROM halves"), ["1.5"]);
    let shown = client.run("SHOW CREATE VIEW halves").remove(0);
    client.run("DROP VIEW halves");
    client.run(shown.strip_prefix("halves ").unwrap());
    assert_eq!(client.run("FROM halves"), ["3 1 abc"]);
}

#[test]
fn defaults_keep_their_values_through_alter_and_a_restart() {
    let (mut client, folder) = format_1();
    client.run("INSERT INTO defaults (id) VALUES (1)");
    client.run("ALTER TABLE defaults ALTER half TYPE SMALLINT, ALTER computed TYPE BIGINT");
    let mut client = open(&folder);
    client.run("INSERT INTO defaults (id) VALUES (2)");
    let values = "SELECT DISTINCT half, cut, computed, day IS NULL, code FROM defaults";
    assert_eq!(client.run(values), ["3 1 3 false abc"]);
    let shown = client.run("SHOW CREATE TABLE defaults").remove(0);
    assert_eq!(shown.matches("/* dialect: format1 */").count(), 4);
    client.run("DROP TABLE defaults");
    client.run(shown.strip_prefix("defaults ").unwrap());
    client.run("INSERT INTO defaults (id) VALUES (3)");
    assert_eq!(client.run(values), ["3 1 3 false abc"]);
}

#[test]
fn old_cluster_bounds_do_not_count_until_the_table_is_reclustered() {
    let (mut client, folder) = format_1();
    let depth = "SELECT info->>'average_depth' FROM clustering_information('tens')";
    assert_eq!(client.run(depth), ["3.0"]);
    client.run("ALTER TABLE tens RECLUSTER FINAL");
    assert_eq!(open(&folder).run(depth), ["1.0"]);
}

#[test]
fn tables_with_cluster_expressions_are_written_kept_up_and_checked() {
    let (mut client, _folder) = format_1();
    client.run("REPLACE INTO tens VALUES (15), (99)");
    client.run("REPLACE INTO published VALUES (12), (25)");
    client.run("REPLACE INTO changed VALUES (5, 2.9, 'xyz', '2020-01-01'), (50, 1e30, '', NULL)");
    client.run("UPDATE changed SET s = 'a' WHERE id < 3");
    client.run("ALTER TABLE changed MODIFY f DOUBLE NOT NULL");
    for (table, rows) in [("tens", "31"), ("published", "3"), ("changed", "21")] {
        client.run(&format!("OPTIMIZE TABLE {table} COMPACT"));
        client.run(&format!("ALTER TABLE {table} RECLUSTER FINAL"));
        client.run(&format!("CHECK TABLE {table}"));
        assert_eq!(client.run(&format!("SELECT count(*) FROM {table}")), [rows]);
    }
    let found = "SELECT id FROM changed WHERE substring(s, -2) = 'yz'";
    assert_eq!(client.run(found), ["5"]);
}

#[test]
fn a_materialized_view_and_a_stream_of_format_2_go_on() {
    let folder = TempDir::new().unwrap();
    copy_fixture(2, folder.path());
    let mut client = open(&folder);
    client.run("USE shop");
    let totals = "FROM totals ORDER BY status";
    let stored = ["open 2 15.50 10.50 1.5", "paid 1 25.00 25.00 1.0"];
    assert_eq!(client.run(totals), stored);
    client.run("DELETE FROM orders WHERE id = 1");
    assert_eq!(client.run(totals), ["open 1 5.00 5.00 2.5", stored[1]]);
    client.run("CREATE TABLE seen AS SELECT id, change$action AS action FROM news");
    let seen = ["1 DELETE", "2 DELETE", "2 INSERT", "3 DELETE", "4 INSERT"];
    assert_eq!(client.run("FROM seen ORDER BY id, action"), seen);
    assert_eq!(client.run("SELECT count(*) FROM news"), ["0"]);
}
