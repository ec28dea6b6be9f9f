//! The names of result columns. DataFusion refuses two alike, and names an expression after its
//! own plan; we alias them before planning, and give them their names back afterwards.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem};
use upfuse_storage::TableDefinition;

use crate::internal_names::{internal_name, original_name};
use crate::scan::is_hidden_column;

const MAX_NAME_CHARS: usize = 200;

#[derive(Clone, Default)]
pub(super) struct OutputNames {
    /// By lower-case name. Its first use in the query, outermost first, decides.
    spellings: HashMap<String, String>,
    repeats: usize,
}

impl OutputNames {
    pub(super) fn record(&mut self, spelling: &str) {
        let known = self.spellings.entry(spelling.to_lowercase());
        known.or_insert_with(|| spelling.to_owned());
    }

    pub(super) fn record_table(&mut self, definition: &TableDefinition) {
        for column in &definition.columns {
            self.record(&column.name);
        }
    }

    pub(super) fn record_all(&mut self, inner: Self) {
        for (name, spelling) in inner.spellings {
            self.spellings.entry(name).or_insert(spelling);
        }
    }

    pub(super) fn spelling(&self, name: &str) -> String {
        let spelling = self.spellings.get(name).map_or(name, String::as_str);
        original_name(spelling).to_owned()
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
            let is_bare = alias.is_none() && column.is_some();
            let mut name = alias
                .or(column)
                .unwrap_or_else(|| format!("{:.MAX_NAME_CHARS$}", expr.to_string()));
            let is_new = taken.insert(name.to_lowercase());
            // `a.id, b.id` differ by their tables, and must stay reachable under both names.
            let is_distinct = is_bare && matches!(expr, Expr::CompoundIdentifier(_)) && {
                let is_repeated = qualified
                    .iter()
                    .any(|(other, _)| *other == name.to_lowercase());
                (is_new || is_repeated)
                    && qualified.insert((name.to_lowercase(), expr.to_string().to_lowercase()))
            };
            if is_new || is_distinct {
                if is_bare && !is_hidden_column(&name) {
                    continue;
                }
            } else {
                self.repeats += 1;
                name = internal_name(&name, self.repeats);
            }
            self.record(&name);
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}
