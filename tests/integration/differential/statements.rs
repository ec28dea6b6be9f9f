//! Random statements. They change table `t`, take rows from `s`, and their subqueries read `u`.

use fastrand::Rng;

use super::expressions::{RANGE, Scope, pick, text};
use super::model::Write;

const PRIMARY_KEYS: [&[&str]; 3] = [&["id"], &[], &["tag", "id"]];
const CLUSTER_KEYS: [&str; 4] = ["id", "tag, id", "v", "id % 4, tag"];
const BLOCK_ROWS: [u32; 5] = [1, 2, 5, 16, 1000];
const COLUMNS: &str = "id INT, tag STRING, v BIGINT";

pub enum Step {
    Query(String),
    Plain { ours: String, theirs: String },
    Write { ours: String, theirs: Write },
}

fn both(sql: String) -> Step {
    Step::Plain {
        theirs: sql.clone(),
        ours: sql,
    }
}

fn only_ours(ours: String) -> Step {
    Step::Plain {
        ours,
        theirs: String::new(),
    }
}

pub struct Generator {
    pub rng: Rng,
    primary_key: &'static [&'static str],
    /// The columns that ALTER has added after `id`, `tag` and `v`, with their defaults.
    pub extras: Vec<(String, String)>,
    names_used: u32,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            primary_key: PRIMARY_KEYS[seed as usize % PRIMARY_KEYS.len()],
            extras: Vec::new(),
            names_used: 0,
        }
    }

    pub fn primary_key(&self) -> &'static [&'static str] {
        self.primary_key
    }

    pub fn beginning(&mut self) -> Vec<Step> {
        let key = match self.primary_key {
            [] => String::new(),
            key => format!(", PRIMARY KEY ({})", key.join(", ")),
        };
        let cluster = match self.rng.bool() {
            true => format!("CLUSTER BY ({})", pick(&mut self.rng, &CLUSTER_KEYS)),
            false => String::new(),
        };
        let block_rows = pick(&mut self.rng, &BLOCK_ROWS);
        let create = |name, options: &str| Step::Plain {
            ours: format!("CREATE TABLE {name} ({COLUMNS}{options}"),
            theirs: format!("CREATE TABLE {name} (id INT, tag TEXT, v INT)"),
        };
        vec![
            create(
                "t",
                &format!("{key}) {cluster} row_per_block = {block_rows}"),
            ),
            create("s", ") row_per_block = 4"),
            create("u", ")"),
            both(format!("INSERT INTO t VALUES {}", self.rows(25, true))),
            both(format!("INSERT INTO u VALUES {}", self.rows(20, false))),
            self.setting(),
        ]
    }

    pub fn steps(&mut self) -> Vec<Step> {
        match self.rng.u32(..20) {
            0..2 => vec![self.alter()],
            2 => vec![self.setting()],
            3 | 4 => vec![self.query()],
            5 => {
                let mut steps = vec![both("BEGIN".to_owned())];
                steps.extend((0..2).flat_map(|_| self.write()));
                steps.push(both(
                    (*pick(&mut self.rng, &["COMMIT", "ROLLBACK"])).to_owned(),
                ));
                steps
            }
            _ => self.write(),
        }
    }

    fn write(&mut self) -> Vec<Step> {
        let make = match self.rng.u32(..12) {
            0 => return vec![self.filtered(true, false)],
            1 | 2 => return vec![self.filtered(false, false)],
            3 => |this: &mut Self| this.filtered(true, true),
            4 => |this: &mut Self| this.filtered(false, true),
            5 | 6 => Self::replace,
            _ => Self::merge,
        };
        let (count, is_clean) = (self.rng.usize(1..15), self.rng.u32(..4) > 0);
        let rows = self.rows(count, is_clean);
        let refill = Step::Plain {
            ours: format!("INSERT OVERWRITE s VALUES {rows}"),
            theirs: format!("DELETE FROM s; INSERT INTO s VALUES {rows}"),
        };
        vec![refill, make(self)]
    }

    /// Clean rows have keys that neither repeat nor are NULL.
    fn rows(&mut self, count: usize, is_clean: bool) -> String {
        let rng = &mut self.rng;
        let mut ids: Vec<_> = (0..RANGE).collect();
        rng.shuffle(&mut ids);
        let rows = (0..count).map(|row| {
            let id = ids[if is_clean {
                row
            } else {
                rng.usize(..2 * count)
            }];
            let values = [id.to_string(), text(rng), rng.i64(0..RANGE).to_string()];
            let values = values.iter().enumerate().map(|(column, value)| {
                let is_null = (column == 2 || !is_clean) && rng.u32(..12) == 0;
                if is_null { "NULL" } else { value }
            });
            format!("({})", values.collect::<Vec<_>>().join(", "))
        });
        rows.collect::<Vec<_>>().join(", ")
    }

    fn columns(&self) -> Vec<String> {
        let extras = self.extras.iter().map(|(name, _)| name.as_str());
        ["id", "tag", "v"]
            .into_iter()
            .chain(extras)
            .map(str::to_owned)
            .collect()
    }

    pub fn scope(&self, table: &str) -> Scope {
        let mut columns = self.columns();
        columns.truncate(if table == "t" { usize::MAX } else { 3 });
        let columns = columns.iter().map(|column| format!("{table}.{column}"));
        let (texts, numbers) = columns.partition(|column| column.ends_with("tag"));
        Scope { numbers, texts }
    }

    fn setting(&mut self) -> Step {
        let rng = &mut self.rng;
        only_ours(match rng.u32(..6) {
            0 => format!("SET enable_replace_into_partitioning = {}", rng.u8(..2)),
            1 => format!("SET enable_auto_upkeep = {}", rng.u8(..2)),
            2 => "OPTIMIZE TABLE t COMPACT".to_owned(),
            _ => format!(
                "SET replace_strategy = '{}'",
                pick(rng, &["auto", "mask", "rewrite"])
            ),
        })
    }

    fn alter(&mut self) -> Step {
        self.names_used += 1;
        let (rng, name) = (&mut self.rng, format!("x{}", self.names_used));
        let extra = rng.usize(..self.extras.len().max(1));
        let (change, is_shared) = match rng.u32(..7) {
            0 => (format!("CLUSTER BY ({})", pick(rng, &CLUSTER_KEYS)), false),
            1 => (
                format!("SET OPTIONS (row_per_block = {})", pick(rng, &BLOCK_ROWS)),
                false,
            ),
            2 => ("ALTER COLUMN id TYPE BIGINT".to_owned(), false),
            3 | 4 if !self.extras.is_empty() => {
                (format!("DROP COLUMN {}", self.extras.remove(extra).0), true)
            }
            5 if !self.extras.is_empty() => {
                let old = std::mem::replace(&mut self.extras[extra].0, name.clone());
                (format!("RENAME COLUMN {old} TO {name}"), true)
            }
            _ => {
                let default = *pick(rng, &["NULL", "0", "7"]);
                self.extras.push((name.clone(), default.to_owned()));
                (format!("ADD COLUMN {name} INT DEFAULT {default}"), true)
            }
        };
        (if is_shared { both } else { only_ours })(format!("ALTER TABLE t {change}"))
    }

    fn query(&mut self) -> Step {
        let (scope, rng) = (self.scope("t"), &mut self.rng);
        let (condition, value) = (scope.condition(rng, 2), scope.number(rng, 1));
        Step::Query(match rng.u32(..3) {
            0 => format!("SELECT t.id, {value} FROM t WHERE {condition}"),
            1 => format!(
                "SELECT tag, count(*), sum(v), min(id) FROM t WHERE {condition} GROUP BY tag"
            ),
            _ => {
                format!("SELECT t.id, t.v, s.v FROM t LEFT JOIN s ON t.id = s.id WHERE {condition}")
            }
        })
    }

    /// The list after SET, and the whole new row.
    pub fn assignments(&mut self, scope: &Scope) -> (String, String) {
        let (mut list, mut row) = (Vec::new(), Vec::new());
        let certain = self.rng.usize(2..self.columns().len());
        for (position, column) in self.columns().into_iter().enumerate() {
            if position != certain && self.rng.u32(..6) > 0 {
                row.push(format!("t.{column}"));
                continue;
            }
            let value = match column.as_str() {
                "tag" => scope.text(&mut self.rng),
                _ => scope.number(&mut self.rng, 2),
            };
            list.push(format!("{column} = {value}"));
            row.push(value);
        }
        (list.join(", "), row.join(", "))
    }

    /// A whole row, from the values of its first three columns.
    pub fn with_defaults(&self, values: &str) -> String {
        let defaults = self.extras.iter().map(|(_, default)| default.as_str());
        [values]
            .into_iter()
            .chain(defaults)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn key(&mut self) -> &'static [&'static str] {
        match self.primary_key {
            [] => PRIMARY_KEYS[2 * self.rng.usize(..2)],
            key => key,
        }
    }

    fn equal_keys(key: &[&str]) -> String {
        let terms = key.iter().map(|column| format!("t.{column} = s.{column}"));
        terms.collect::<Vec<_>>().join(" AND ")
    }

    pub fn match_condition(&mut self) -> String {
        let (keys, pair) = (
            Self::equal_keys(self.key()),
            self.scope("t").and(&self.scope("s")),
        );
        match self.rng.u32(..10) {
            0 => format!("{keys} AND {}", pair.condition(&mut self.rng, 0)),
            1 => "s.id + 1 = t.id".to_owned(),
            2 => "t.id + 1 = s.id".to_owned(),
            3 => "t.id BETWEEN s.id AND s.id + 1 AND t.v < s.v".to_owned(),
            4 => format!("t.id = s.id AND t.tag = {}", text(&mut self.rng)),
            5 => format!("{keys} AND {}", self.scope("s").comparison(&mut self.rng)),
            _ => keys,
        }
    }

    pub fn matched_twice(on: &str) -> String {
        format!("SELECT 1 FROM t, s WHERE {on} GROUP BY t.rowid HAVING count(*) > 1")
    }

    fn filtered(&mut self, deletes: bool, joins: bool) -> Step {
        let (mut scope, mut theirs) = (self.scope("t"), Write::default());
        let (condition, from) = match joins {
            true => (self.match_condition(), "t, s"),
            false => (scope.condition(&mut self.rng, 2), "t"),
        };
        theirs
            .removed
            .push(format!("SELECT t.rowid FROM {from} WHERE {condition}"));
        let start = if deletes {
            format!("DELETE FROM t{}", if joins { " USING s" } else { "" })
        } else {
            if joins {
                scope = scope.and(&self.scope("s"));
                theirs.refusals.push(Self::matched_twice(&condition));
            }
            let (list, row) = self.assignments(&scope);
            theirs
                .added
                .push(format!("SELECT 1, {row} FROM {from} WHERE {condition}"));
            format!("UPDATE t SET {list}{}", if joins { " FROM s" } else { "" })
        };
        let ours = format!("{start} WHERE {condition}");
        Step::Write { ours, theirs }
    }

    fn replace(&mut self) -> Step {
        let key = self.key();
        let (on, list) = (Self::equal_keys(key), key.join(", "));
        let (known, row) = (
            key.join(" IS NOT NULL AND "),
            self.with_defaults("s.id, s.tag, s.v"),
        );
        Step::Write {
            ours: format!("REPLACE INTO t (id, tag, v) ON ({list}) SELECT * FROM s"),
            theirs: Write {
                refusals: vec![format!(
                    "SELECT 1 FROM s WHERE {known} IS NOT NULL GROUP BY {list} HAVING count(*) > 1"
                )],
                removed: vec![format!("SELECT t.rowid FROM t, s WHERE {on}")],
                added: vec![format!(
                    "SELECT EXISTS (SELECT 1 FROM t WHERE {on}), {row} FROM s"
                )],
            },
        }
    }
}
