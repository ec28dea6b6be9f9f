//! The columns that a `*` stands for.

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, ExcludeSelectItem, Expr, ObjectName, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::joins::unknown_shared_columns;
use super::{Column, Scope, last_part, quoted};
use crate::error::{Result, invalid, unknown_column, unsupported};
use crate::internal_names::internal_name;

fn excluded(options: &WildcardAdditionalOptions) -> &[ObjectName] {
    match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    }
}

impl Scope {
    /// Writes out what DataFusion cannot work out: a `*` over shared columns, and the name of one.
    pub(in crate::plan::bind) fn expand_using_columns(
        &self,
        items: Vec<SelectItem>,
    ) -> Result<Vec<SelectItem>> {
        let has_shared = self.columns.iter().any(|column| !column.is_in_wildcard());
        let item = |expr, name: &str| match expr {
            Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(expr),
            expr => SelectItem::ExprWithAlias {
                expr,
                alias: quoted(name),
            },
        };
        let mut expanded = Vec::with_capacity(items.len());
        for given in items {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) =
                &given
            {
                self.check_replaced(options)?;
            }
            match given {
                SelectItem::Wildcard(_) if self.has_unresolved_left_join => {
                    return Err(unknown_shared_columns());
                }
                SelectItem::Wildcard(_) if has_shared && self.has_unknown => {
                    return Err(invalid(
                        "with USING and a table function in one FROM, list the columns instead of *",
                    ));
                }
                SelectItem::Wildcard(options) if has_shared => {
                    self.check_excluded(&options)?;
                    let replacements = options
                        .opt_replace
                        .iter()
                        .flat_map(|replace| &replace.items);
                    for column in self.wildcard_columns(None, &options) {
                        let mut replacement = replacements
                            .clone()
                            .filter(|item| item.column_name.value.to_lowercase() == column.name);
                        expanded.push(match replacement.next() {
                            Some(replacement) => item(
                                Expr::Nested(Box::new(replacement.expr.clone())),
                                &column.name,
                            ),
                            None => item(column.value(), &column.name),
                        });
                    }
                }
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if self.relations > 1 => {
                    let lower = name.value.to_lowercase();
                    expanded.push(
                        self.shared(&lower)
                            .map_or(SelectItem::UnnamedExpr(Expr::Identifier(name)), |value| {
                                item(value, &lower)
                            }),
                    );
                }
                other => expanded.push(other),
            }
        }
        Ok(expanded)
    }

    /// DataFusion would pass over a name that no column has.
    fn check_replaced(&self, options: &WildcardAdditionalOptions) -> Result<()> {
        let replaced = options
            .opt_replace
            .iter()
            .flat_map(|replace| &replace.items);
        let mut names = replaced.map(|item| &item.column_name.value);
        match names.find(|name| !self.has_unknown && !self.has(&name.to_lowercase())) {
            Some(name) => Err(unknown_column(name)),
            None => Ok(()),
        }
    }

    /// What DataFusion checks when it expands a `*` itself.
    fn check_excluded(&self, options: &WildcardAdditionalOptions) -> Result<()> {
        for name in excluded(options) {
            if name.0.len() > 1 {
                return Err(unsupported(format!(
                    "EXCLUDE with multi-part identifiers is not supported: {name}"
                )));
            }
            if !self.has(&last_part(name)) {
                return Err(unknown_column(name));
            }
        }
        Ok(())
    }

    fn wildcard_columns(
        &self,
        qualifier: Option<&str>,
        options: &WildcardAdditionalOptions,
    ) -> impl Iterator<Item = &Column> {
        let mut excluded: Vec<String> = excluded(options).iter().map(last_part).collect();
        let excepted = options.opt_except.iter().flat_map(|except| {
            except
                .additional_elements
                .iter()
                .chain([&except.first_element])
        });
        excluded.extend(excepted.map(|name| name.value.to_lowercase()));
        let qualifier = qualifier.map(str::to_owned);
        self.columns.iter().filter(move |column| {
            !excluded.contains(&column.name)
                && qualifier
                    .as_ref()
                    .map_or(column.is_in_wildcard(), |given| *given == column.qualifier)
        })
    }

    /// DataFusion finds `shop.orders` for `orders.id`, but not for `orders.*`.
    fn add_database(&self, table: &mut ObjectName) {
        let last = last_part(table);
        let mut named = self.full_names.iter().filter(|[_, name]| *name == last);
        if let ([_], Some(parts), None) = (&table.0[..], named.next(), named.next()) {
            *table = Vec::from_iter(parts.iter().map(|part| quoted(part))).into();
        }
    }

    /// If `item` is a `*`: keeps hidden columns out of it, and returns the known names in it.
    pub(in crate::plan::bind) fn expand_wildcard(
        &self,
        item: &mut SelectItem,
    ) -> Option<Vec<String>> {
        let (qualifier, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                self.add_database(name);
                (Some(last_part(name)), options)
            }
            _ => return None,
        };
        let mut columns: Vec<_> = self
            .wildcard_columns(qualifier.as_deref(), options)
            .collect();
        if qualifier.is_some() {
            columns.sort_by_key(|column| column.position);
        }
        let names = columns.iter().map(|column| column.name.clone()).collect();
        for table in self.hidden.iter().filter(|table| {
            qualifier
                .as_ref()
                .is_none_or(|given| *given == table.qualifier)
        }) {
            for name in &table.names {
                let hidden = quoted(&internal_name(name, table.number));
                match &mut options.opt_except {
                    Some(except) => except.additional_elements.push(hidden),
                    none => {
                        *none = Some(ExceptSelectItem {
                            first_element: hidden,
                            additional_elements: Vec::new(),
                        })
                    }
                }
            }
        }
        Some(names)
    }
}
