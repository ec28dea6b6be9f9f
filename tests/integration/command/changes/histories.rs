//! Random histories of a table, written as each format, cut into files and shuffled.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};
use upfuse_storage::testing::seeds;

use super::{PLACEHOLDER, Workspace};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    /// With a schema, and placeholders for unchanged values.
    PostgreSql,
    MySql,
    SqlServer,
    Oracle,
    Flattened,
    FlattenedWithoutPosition,
    DmsCsv,
    DmsCsvWithoutTime,
    DmsParquet,
}

const FORMATS: [Format; 9] = [
    Format::PostgreSql,
    Format::MySql,
    Format::SqlServer,
    Format::Oracle,
    Format::Flattened,
    Format::FlattenedWithoutPosition,
    Format::DmsCsv,
    Format::DmsCsvWithoutTime,
    Format::DmsParquet,
];

#[derive(Clone, Copy, PartialEq)]
struct Row {
    id: u8,
    cents: i16,
    body: Option<u32>,
}

/// With neither row, it truncates the table.
#[derive(Clone, Copy)]
struct Change {
    number: u64,
    is_snapshot: bool,
    before: Option<Row>,
    after: Option<Row>,
}

/// The changes, and the rows that they leave.
fn history(random: &mut Rng, truncates: bool) -> (Vec<Change>, BTreeMap<u8, Row>) {
    let (mut changes, mut rows) = (Vec::new(), BTreeMap::new());
    for number in 0..60 {
        let is_snapshot = number < 4;
        let id = if is_snapshot {
            number as u8
        } else {
            random.u8(..8)
        };
        let new = Row {
            id,
            cents: random.i16(..),
            body: (is_snapshot || random.u8(..4) > 0).then(|| random.u32(..)),
        };
        let (before, other) = (rows.remove(&id), random.u8(..8));
        let after = match (before, random.u8(..8)) {
            (None, _) => Some(new),
            (Some(_), 0) => None,
            (Some(old), 1) if !rows.contains_key(&other) => Some(Row { id: other, ..old }),
            (Some(old), 2..=5) => Some(Row {
                body: old.body,
                ..new
            }),
            _ => Some(new),
        };
        rows.extend(after.map(|row| (row.id, row)));
        let mut change = Change {
            number,
            is_snapshot,
            before,
            after,
        };
        if truncates && !is_snapshot && random.u8(..60) == 0 {
            (change.before, change.after) = (None, None);
            rows.clear();
        }
        changes.push(change);
    }
    (changes, rows)
}

fn price(row: &Row) -> String {
    format!("{:.2}", f64::from(row.cents) / 100.0)
}

fn body(row: &Row) -> Option<String> {
    row.body.map(|number| format!("text {number}"))
}

impl Format {
    fn is_dms(self) -> bool {
        matches!(
            self,
            Self::DmsCsv | Self::DmsCsvWithoutTime | Self::DmsParquet
        )
    }

    fn has_positions(self) -> bool {
        !matches!(
            self,
            Self::FlattenedWithoutPosition | Self::DmsCsvWithoutTime
        )
    }

    fn is_envelope(self) -> bool {
        matches!(
            self,
            Self::PostgreSql | Self::MySql | Self::SqlServer | Self::Oracle
        )
    }

    /// `in_order` says that the row that a change of key starts from will be there.
    fn lines(self, change: &Change, in_order: bool) -> String {
        let events = match (change.before, change.after) {
            (None, None) => vec![("t", None, None)],
            (None, after) => vec![(if change.is_snapshot { "r" } else { "c" }, None, after)],
            (before, None) => vec![("d", before, None)],
            (Some(old), Some(new)) if old.id != new.id && self != Self::MySql => {
                vec![("d", Some(old), None), ("c", None, Some(new))]
            }
            (before, after) => vec![("u", before, after)],
        };
        let line = |(op, before, after): (&str, Option<Row>, Option<Row>)| match self.is_dms() {
            true => self.dms_line(change, op, before, after),
            false => self.debezium_line(change, op, before, after, in_order),
        };
        events.into_iter().map(line).collect()
    }

    fn dms_line(
        self,
        change: &Change,
        op: &str,
        before: Option<Row>,
        after: Option<Row>,
    ) -> String {
        let op = match op {
            "r" => "",
            "c" => "I,",
            "u" => "U,",
            _ => "D,",
        };
        // Many changes share a time, and the full load's is later than all of theirs.
        let second = if change.is_snapshot {
            59
        } else {
            change.number / 7
        };
        let time = format!("2024-01-31 09:00:{second:02}.000000,");
        let time = if self.has_positions() { &time } else { "" };
        match (before, after) {
            (_, Some(row)) => {
                let body = body(&row).unwrap_or_default();
                format!("{op}{time}{},{},{body}\n", row.id, price(&row))
            }
            (before, None) => format!("{op}{time}{},,\n", before.unwrap().id),
        }
    }

    fn debezium_line(
        self,
        change: &Change,
        op: &str,
        before: Option<Row>,
        after: Option<Row>,
        in_order: bool,
    ) -> String {
        let image = |row: Row| {
            let is_same = change
                .before
                .is_some_and(|old| old.body == row.body && row.body.is_some());
            let is_toasted = self == Self::PostgreSql && is_same && (op == "u" || in_order);
            let body = if is_toasted {
                Some(PLACEHOLDER.into())
            } else {
                body(&row)
            };
            json!({"id": row.id, "price": STANDARD.encode(row.cents.to_be_bytes()), "body": body})
        };
        let number = change.number;
        let lsn = if change.is_snapshot { 500 } else { number * 90 };
        let source = match self {
            Self::MySql if change.is_snapshot => json!({"file": "bin.000009", "pos": 4, "row": 0}),
            Self::MySql => {
                let file = format!("bin.{:06}", 9 + number / 20);
                json!({"file": file, "pos": 4 + number % 20 / 4 * 30, "row": number % 4})
            }
            Self::SqlServer if change.is_snapshot => {
                json!({"commit_lsn": "0000002b:00000000:0001"})
            }
            Self::SqlServer => json!({
                "commit_lsn": format!("0000002b:{:08x}:0003", number / 3),
                "change_lsn": format!("0000002a:{:08x}:0002", number % 3),
                "event_serial_no": 1,
            }),
            Self::Oracle if change.is_snapshot => json!({"scn": "95", "commit_scn": null}),
            Self::Oracle => json!({
                "scn": (number * 3).to_string(),
                "commit_scn": (96 + number / 3 * 9).to_string(),
            }),
            _ => json!({"lsn": lsn}),
        };
        let mut event = json!({
            "before": before.map(image),
            "after": after.map(image),
            "op": op,
            "source": source,
        });
        if self == Self::PostgreSql {
            event["before"] = json!(
                before
                    .filter(|_| op == "d")
                    .map(|row| json!({"id": row.id, "price": "AA==", "body": null}))
            );
            event = json!({"schema": schema(), "payload": event});
        } else if !self.is_envelope() {
            event = image(after.or(before).unwrap());
            (event["__op"], event["__deleted"]) = (op.into(), (op == "d").to_string().into());
            if self.has_positions() {
                event["__lsn"] = lsn.into();
            }
        }
        format!("{event}\n{}", if op == "d" { "null\n" } else { "" })
    }

    /// Writes the file with this number, and gives its name.
    fn write(self, workspace: &Workspace, number: usize, lines: &str) -> String {
        let stem = match number {
            0 if self.is_dms() => "LOAD00000001".to_owned(),
            _ => format!("20240131-{number}"),
        };
        let name = format!("{stem}.{}", if self.is_dms() { "csv" } else { "json" });
        if self != Self::DmsParquet {
            workspace.write(&name, lines);
            return name;
        }
        let op = if number == 0 { "" } else { "Op," };
        workspace.write(&name, format!("{op}at,id,price,body\n{lines}"));
        let read = format!("read_csv('{name}', text_columns => 'at')");
        let copy = format!("COPY (SELECT * FROM {read}) TO '{stem}.parquet'");
        workspace.sql(&copy).succeeds(&[]);
        format!("{stem}.parquet")
    }
}

fn schema() -> Value {
    let decimal = "org.apache.kafka.connect.data.Decimal";
    let parameters = json!({"scale": "2", "connect.decimal.precision": "9"});
    let fields = json!([
        {"field": "id", "type": "int32"},
        {"field": "price", "type": "bytes", "name": decimal, "parameters": parameters},
        {"field": "body", "type": "string"},
    ]);
    json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]})
}

#[test]
fn any_order_and_any_repeats_of_the_files_give_the_rows_of_the_source() {
    for seed in seeds(0..27) {
        let (mut random, workspace) = (Rng::with_seed(seed), Workspace::new());
        let format = FORMATS[seed as usize % FORMATS.len()];
        // A table without positions takes its runs in order, and the files of each in any.
        let keeps_positions = format.has_positions() && seed / 9 % 2 == 0;
        let in_order = !keeps_positions || seed / 18 % 3 == 1;
        let (changes, rows) = history(&mut random, format.is_envelope());
        let (mut files, mut rest) = (Vec::new(), &changes[..]);
        while !rest.is_empty() {
            let count = if files.is_empty() {
                4
            } else {
                random.usize(1..14)
            };
            let part = rest.split_off(..count.min(rest.len())).unwrap();
            let lines: String = part.iter().map(|it| format.lines(it, in_order)).collect();
            files.push(format.write(&workspace, files.len(), &lines));
        }
        if !in_order {
            files.extend(random.choose_multiple(files.clone(), 3));
            random.shuffle(&mut files);
        }
        let columns = "id INT PRIMARY KEY, price DECIMAL(9, 2), body STRING";
        let create = match keeps_positions {
            true => {
                format!("CREATE TABLE t ({columns}, _position STRING) version_column = '_position'")
            }
            false => format!("CREATE TABLE t ({columns})"),
        };
        workspace.sql(&create).succeeds(&[]);
        let mut rest = &mut files[..];
        while let Some(run) = rest
            .split_off_mut(..random.usize(1..4).min(rest.len()))
            .filter(|run| !run.is_empty())
        {
            random.shuffle(run);
            let tool = if format.is_dms() { "dms" } else { "debezium" };
            let has_schema = format.is_dms() || format == Format::PostgreSql;
            let encoded = if has_schema {
                "auto"
            } else {
                "price=decimal:2"
            };
            let names: Vec<_> = run.iter().map(String::as_str).collect();
            let outcome = match random.bool() {
                true => workspace.replace(&[&names[..], &["--changes", tool, "--encoded", encoded]].concat()),
                false => workspace.sql(&format!(
                    "REPLACE INTO t SELECT * FROM read_file(['{}'], changes => '{tool}', encoded => '{encoded}')",
                    names.join("', '")
                )),
            };
            assert_eq!(
                outcome.status,
                Some(0),
                "seed {seed}, {format:?}: {}",
                outcome.err
            );
        }
        let line = |row: &Row| {
            format!(
                "{},{},{}",
                row.id,
                price(row),
                body(row).unwrap_or_default()
            )
        };
        let expected: Vec<_> = rows.values().map(line).collect();
        let found = workspace.rows("SELECT id, price, body FROM t ORDER BY id");
        assert_eq!(found, expected, "seed {seed}, {format:?}");
    }
}
