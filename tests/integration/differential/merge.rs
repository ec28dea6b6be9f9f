//! Random MERGE statements.

use super::expressions::{Scope, pick};
use super::model::Write;
use super::statements::{Generator, Step};

impl Generator {
    pub fn merge(&mut self) -> Step {
        let (on, target, source) = (self.match_condition(), self.scope("t"), self.scope("s"));
        let is_upsert = self.extras.is_empty() && self.rng.u32(..4) == 0;
        let cases = [
            (
                "MATCHED",
                target.and(&source),
                format!("t, s WHERE ({on})"),
                3,
            ),
            (
                "NOT MATCHED",
                source,
                format!("s WHERE NOT EXISTS (SELECT 1 FROM t WHERE {on})"),
                3,
            ),
            (
                "NOT MATCHED BY SOURCE",
                target,
                format!("t WHERE NOT EXISTS (SELECT 1 FROM s WHERE {on})"),
                2,
            ),
        ];
        let (mut clauses, mut theirs) = (String::new(), Write::default());
        let mut updates = false;
        for (case, scope, mut rest, most) in cases {
            let count = match case {
                _ if is_upsert => most - 2,
                "NOT MATCHED" if clauses.is_empty() => 1,
                _ => self.rng.usize(..most),
            };
            for number in 1..=count {
                let is_open = number == count && (is_upsert || most == 3 && self.rng.bool());
                let condition = if is_open {
                    "1".to_owned()
                } else {
                    scope.condition(&mut self.rng, 1)
                };
                let rows = format!("FROM {rest} AND ({condition})");
                rest += &format!(" AND NOT coalesce({condition}, 0)");
                let action = self.action(case, &scope, is_upsert, &rows, &mut theirs);
                updates |= case == "MATCHED" && action != "DELETE";
                let condition = if is_open {
                    String::new()
                } else {
                    format!(" AND {condition}")
                };
                clauses += &format!(" WHEN {case}{condition} THEN {action}");
            }
        }
        if updates {
            let changed = theirs.removed.join(" UNION ALL ");
            let twice = format!("SELECT 1 FROM ({changed}) GROUP BY stored HAVING count(*) > 1");
            theirs.refusals.push(twice);
        }
        let source = pick(&mut self.rng, &["s", "(SELECT * FROM s) AS s"]);
        let ours = format!("MERGE INTO t USING {source} ON {on}{clauses}");
        Step::Write { ours, theirs }
    }

    /// What follows THEN. Its effect on `rows` is added to `theirs`.
    fn action(
        &mut self,
        case: &str,
        scope: &Scope,
        copies: bool,
        rows: &str,
        theirs: &mut Write,
    ) -> String {
        const COPIED: &str = "s.id, s.tag, s.v";
        if case == "NOT MATCHED" {
            let values = format!("s.id, s.tag, {}", scope.number(&mut self.rng, 1));
            let row = if copies {
                COPIED.to_owned()
            } else {
                self.with_defaults(&values)
            };
            theirs.added.push(format!("SELECT 0, {row} {rows}"));
            return if copies {
                "INSERT *".to_owned()
            } else {
                format!("INSERT (id, tag, v) VALUES ({values})")
            };
        }
        theirs
            .removed
            .push(format!("SELECT t.rowid AS stored {rows}"));
        let (list, row) = match self.rng.u32(..3) {
            _ if copies => ("*".to_owned(), COPIED.to_owned()),
            0 => return "DELETE".to_owned(),
            _ => self.assignments(scope),
        };
        theirs.added.push(format!("SELECT 1, {row} {rows}"));
        format!("UPDATE SET {list}")
    }
}
