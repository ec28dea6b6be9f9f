//! The names of result columns. DataFusion refuses two alike, and names an expression after its
//! own plan; we alias them before planning, and give them their names back afterwards.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, OrderBy, SelectItem, visit_expressions};
use upfuse_storage::{ColumnType, TableDefinition};

use super::walk::Columns;
use crate::sql::functions;
use crate::sql::parse::mysql::formats::as_written;

/// Separates a name from the number that makes it unique.
const MARK: char = '\u{1f}';
const MAX_NAME_CHARS: usize = 200;

pub(crate) fn is_internal_name(name: &str) -> bool {
    name.contains(MARK)
}

pub(super) fn internal_name(name: &str, number: usize) -> String {
    format!("{name}{MARK}{number}")
}

/// What is known of a lower-case name. Its first use in the query, outermost first, decides.
struct Known {
    spelling: String,
    /// JSON and text are the same to Arrow.
    is_json: bool,
}

#[derive(Default)]
pub(super) struct OutputNames {
    known: HashMap<String, Known>,
    repeats: usize,
}

impl OutputNames {
    pub(super) fn learn(&mut self, spelling: &str, is_json: bool) {
        let known = || Known {
            spelling: spelling.to_owned(),
            is_json,
        };
        self.known
            .entry(spelling.to_lowercase())
            .or_insert_with(known);
    }

    pub(super) fn learn_table(&mut self, definition: &TableDefinition) {
        for column in &definition.columns {
            self.learn(&column.name, column.column_type == ColumnType::Json);
        }
    }

    pub(super) fn learn_all(&mut self, inner: Self) {
        for (name, known) in inner.known {
            self.known.entry(name).or_insert(known);
        }
    }

    pub(super) fn spelling(&self, name: &str) -> String {
        let spelling = self.known.get(name).map_or(name, |known| &known.spelling);
        spelling.split(MARK).next().unwrap_or(spelling).to_owned()
    }

    pub(super) fn is_json(&self, name: &str) -> bool {
        self.known.get(name).is_some_and(|known| known.is_json)
    }

    /// Names each expression by its text, and makes repeated names unique. `reserved` holds
    /// names that are in use already, such as those that a `*` in the list stands for.
    pub(super) fn alias(&mut self, items: &mut [SelectItem], reserved: &HashSet<String>) {
        let mut taken = reserved.clone();
        let mut qualified = HashSet::new();
        for item in items {
            let (expr, alias) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, None),
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
                _ => continue,
            };
            let column = match &*expr {
                Expr::Identifier(name) if !name.value.starts_with('@') => Some(name.value.clone()),
                Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
                _ => None,
            };
            let is_json = functions::returns_json(expr)
                || column
                    .as_ref()
                    .is_some_and(|name| self.is_json(&name.to_lowercase()));
            let is_bare = alias.is_none() && column.is_some();
            let mut name = alias
                .or(column)
                .unwrap_or_else(|| format!("{:.MAX_NAME_CHARS$}", as_written(expr)));
            let is_new = taken.insert(name.to_lowercase());
            // `a.id, b.id` differ by their tables, and must stay reachable under both names.
            let is_distinct = is_bare && matches!(expr, Expr::CompoundIdentifier(_)) && {
                let twin = qualified
                    .iter()
                    .any(|(other, _)| *other == name.to_lowercase());
                (is_new || twin)
                    && qualified.insert((name.to_lowercase(), expr.to_string().to_lowercase()))
            };
            if is_new || is_distinct {
                if is_bare && !super::scope::is_hidden(&name) {
                    continue;
                }
            } else {
                self.repeats += 1;
                name = internal_name(&name, self.repeats);
            }
            self.learn(&name, is_json);
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}

/// The aliases that ORDER BY names only with a table in front, as in
/// `SELECT upper(s) AS s FROM t ORDER BY t.s`. DataFusion cannot hold both names at once.
pub(super) fn sorted_by_qualified(order_by: Option<&OrderBy>, items: &[SelectItem]) -> Vec<String> {
    let (mut qualified, mut bare) = (Vec::new(), Vec::new());
    if let Some(order_by) = order_by {
        _ = visit_expressions(order_by, |expr| {
            match expr {
                Expr::CompoundIdentifier(parts) => {
                    qualified.extend(parts.last().map(|name| name.value.to_lowercase()))
                }
                Expr::Identifier(name) => bare.push(name.value.to_lowercase()),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }
    let aliases = items.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
        _ => None,
    });
    aliases
        .filter(|alias| qualified.contains(alias) && !bare.contains(alias))
        .collect()
}

/// `stars` has the names of each item that is a `*`. DataFusion renames columns that repeat.
pub(super) fn output_columns(items: &[SelectItem], stars: Vec<Columns>) -> Columns {
    let mut names = Vec::new();
    for (item, star) in items.iter().zip(stars) {
        match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                names.push(name.value.to_lowercase())
            }
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                names.push(parts.last()?.value.to_lowercase())
            }
            _ => names.extend(star?),
        }
    }
    (names.iter().collect::<HashSet<_>>().len() == names.len()).then_some(names)
}
