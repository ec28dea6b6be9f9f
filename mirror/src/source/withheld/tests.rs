use upfuse_storage::testing::seeds;

use super::Withheld;
use crate::source::{Schemas, Selection};

const USERS: &str = "users id name email ssn";

/// Each table is its name and then its columns.
fn start(excluded: &str, tables: &[&str]) -> Selection {
    let survey = Selection {
        withheld: Withheld::survey(),
        ..Selection::default()
    };
    tables.iter().for_each(|table| drop(kept(&survey, table)));
    let selection = Selection {
        excluded: excluded.split(',').map(String::from).collect(),
        schemas: Schemas::one("shop"),
        ..Selection::default()
    };
    selection.settle(&survey.withheld, |_| true);
    selection
}

/// Shows a table, and gives the columns that are mirrored.
fn kept(selection: &Selection, table: &str) -> String {
    let (name, columns) = table.split_once(' ').unwrap();
    selection.notice(name, None, columns.split(' ').map(|column| (column, None)));
    let is_kept = |column: &&str| selection.has_table(name) && selection.has_column(name, column);
    Vec::from_iter(columns.split(' ').filter(is_kept)).join(" ")
}

fn restarted(selection: &Selection) -> Selection {
    serde_json::from_str(&serde_json::to_string(selection).unwrap()).unwrap()
}

#[test]
fn a_new_table_loses_what_may_be_the_excluded_column_and_nothing_else() {
    for (table, expected) in [
        ("_users_gho id name email ssn age", "id name email age"),
        ("_users_new id name email tax_id", "id name email"),
        ("extract SSN", ""),
        ("people id name email ssn", "id name email"),
        ("users id name email number", "id name email"),
        ("users id name email ssn age", "id name email age"),
        ("users id name email ssn ssn_new", "id name email"),
        ("orders id name total", "id name total"),
        ("users_settings id theme font", "id theme font"),
        ("_staff_gho id ssn desk floor", "id ssn desk floor"),
        ("staff id ssn desk floor", "id ssn desk floor"),
    ] {
        let selection = start("users.ssn", &[USERS, "staff id ssn desk"]);
        let later = restarted(&selection);
        kept(&later, "staff id ssn desk");
        assert_eq!(kept(&selection, table), expected, "{table}");
        assert_eq!(kept(&later, table), expected, "{table}");
    }
}

#[test]
fn a_copy_that_is_there_at_the_start_loses_it_too() {
    let tables = [
        USERS,
        "_users_gho id name email ssn",
        "staff id name email ssn",
    ];
    let selection = start("users.ssn", &tables);
    assert_eq!(kept(&selection, tables[1]), "id name email");
    assert_eq!(kept(&selection, tables[2]), "id name email ssn");
    let warnings = selection.take_warnings();
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].what.starts_with("column _users_gho.ssn "));
}

#[test]
fn a_column_is_excluded_before_a_migration_adds_it() {
    let selection = start("users.ssn", &["users id name"]);
    assert_eq!(kept(&selection, "_users_gho id name ssn"), "id name");
}

#[test]
fn columns_that_come_after_the_excluded_one_is_dropped_are_mirrored() {
    let selection = start("users.ssn", &[USERS]);
    kept(&selection, "users id name email");
    assert_eq!(
        kept(&selection, "users id name email age"),
        "id name email age"
    );
}

#[test]
fn an_excluded_table_stays_out_and_an_excluded_shadow_takes_no_table_with_it() {
    let selection = start("keys,_*_gho", &["keys id token", "orders id total"]);
    assert_eq!(kept(&selection, "_keys_new id token note"), "");
    selection.notice_heir("keys", "vault");
    assert_eq!(kept(&selection, "vault a b"), "");
    assert_eq!(kept(&selection, "_orders_gho id total tax"), "");
    selection.notice_heir("_orders_gho", "orders");
    assert_eq!(kept(&selection, "orders id total tax"), "id total tax");
}

#[test]
fn including_a_column_or_lifting_its_exclusion_lets_it_through() {
    let mut selection = start("users.ssn,users.name", &[USERS]);
    let table = "forms ssn name";
    assert_eq!(kept(&selection, table), "");
    selection.included = vec!["forms.name".into(), "users.ssn".into()];
    assert_eq!(kept(&selection, table), "name");
    assert_eq!(kept(&selection, USERS), "id email");
    selection.excluded.remove(0);
    (selection.withheld).restore(&restarted(&selection).withheld, &selection.excluded);
    assert_eq!(kept(&selection, table), "ssn name");
}

#[test]
fn no_series_of_renames_and_restarts_lets_the_excluded_column_through() {
    const NAMES: [&str; 8] = ["id", "name", "email", "ssn", "a", "b", "c", "d"];
    for seed in seeds(0..200) {
        let (mut random, has_numbers) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let (mut table, mut columns) = ("users", NAMES[..4].to_vec());
        let mut selection = start("users.ssn", &[USERS, "staff id ssn a"]);
        for step in 0..12 {
            // A source with numbers is looked at only now and then; the other tells of each step.
            if step == 0 || !has_numbers || random.bool() {
                let numbers = (1..).map(|number| has_numbers.then_some(number));
                let id = has_numbers.then_some(7);
                selection.notice(table, id, columns.iter().copied().zip(numbers));
                assert!(!selection.has_column(table, columns[3]), "seed {seed}");
            }
            let (at, name) = (random.usize(..4), NAMES[random.usize(..8)]);
            match random.u8(..4) {
                0 => selection = restarted(&selection),
                1 => {
                    let to = ["users", "people", "staff"][random.usize(..3)];
                    if !has_numbers {
                        selection.notice_heir(table, to);
                    }
                    table = to;
                }
                _ => {
                    let mut renames = vec![(columns[at], name)];
                    if let Some(other) = columns.iter().position(|it| *it == name) {
                        renames.push((name, columns[at]));
                        columns[other] = columns[at];
                    }
                    columns[at] = name;
                    if !has_numbers {
                        selection.notice_renames(table, &renames);
                    }
                }
            }
        }
    }
}

#[test]
fn an_excluded_table_may_have_the_only_schema_before_it() {
    let selection = start("shop.keys,*.ssn", &["keys token", "ssn a", "orders total"]);
    let has = ["keys", "ssn", "orders"].map(|table| selection.has_table(table));
    assert_eq!(has, [false, true, true]);
}

#[test]
fn a_table_of_the_same_shape_keeps_its_column_across_a_restart() {
    let selection = start("u.b", &["t id a b", "u id a b"]);
    assert_eq!(kept(&restarted(&selection), "t id a b"), "id a b");
}

#[test]
fn patterns_match_within_one_name_and_may_name_a_schema() {
    let schemas = Schemas::new(vec!["shop".into(), "crm".into()], None).unwrap();
    let selection = Selection {
        tables: vec!["order*".into(), "crm.*".into()],
        excluded: vec!["*_log".into(), "*.ssn".into(), "crm.people.a*e".into()],
        schemas,
        ..Selection::default()
    };
    let tables = [
        "Orders",
        "order",
        "people",
        "crm.people",
        "crm.audit_log",
        "reorder",
    ];
    assert_eq!(
        tables.map(|table| selection.has_table(table)),
        [true, true, false, true, false, false]
    );
    let columns = ["ssn", "age", "ae", "a", "call_log"];
    let has = |table| columns.map(|column| selection.has_column(table, column));
    assert_eq!(has("crm.people"), [false, false, false, true, true]);
    assert_eq!(has("people"), [false, true, true, true, true]);
}
