//! What the names in one SELECT can mean: the columns of its FROM clause.
//!
//! DataFusion has no hidden columns. So a table only gets them if the statement names one, each
//! under a name unique to that table, which every `*` beside it then excludes.
//!
//! Joins with USING or NATURAL become joins with ON here. DataFusion would take the shared column
//! from whichever table comes first in the alphabet, even if an outer join leaves that one NULL.

mod outer;

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExceptSelectItem, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator,
    ObjectName, SelectItem, SelectItemQualifiedWildcardKind, Value, WildcardAdditionalOptions,
};

pub(super) use self::outer::{resolve, split_outer_field};
use upfuse_syntax::{bound_depth, call};

use crate::error::{Result, invalid, not_found};
use crate::internal_names::internal_name;
use crate::scan::HIDDEN_COLUMNS;

pub(super) fn is_hidden(name: &str) -> bool {
    HIDDEN_COLUMNS
        .iter()
        .any(|hidden| name.eq_ignore_ascii_case(hidden))
}

/// All names in here are in lower case.
#[derive(Default)]
pub(super) struct Scope {
    pub hidden: Vec<HiddenColumns>,
    pub relations: usize,
    columns: Vec<Column>,
    /// Whether some relation's columns are known only to DataFusion.
    has_unknown: bool,
    /// The names that the select list gives, other than by `*`, and what a subquery may read for each.
    outputs: Vec<(String, Option<Expr>)>,
    /// In ORDER BY, those come first.
    pub is_sorting: bool,
    /// A derived table without LATERAL does not see the tables beside it.
    pub is_out_of_reach: bool,
}

pub(super) struct HiddenColumns {
    /// The table's name or alias.
    pub qualifier: String,
    pub number: usize,
    pub names: Vec<&'static str>,
}

struct Column {
    qualifier: String,
    name: String,
    /// Its place in its table.
    position: usize,
    sharing: Sharing,
}

/// A column's part in USING.
enum Sharing {
    Alone,
    /// Stands for itself and the columns that it was joined with; this is their common value.
    Leads(Box<Expr>),
    Follows,
}

impl Column {
    fn value(&self) -> Expr {
        match &self.sharing {
            Sharing::Leads(value) => value.as_ref().clone(),
            _ => Expr::CompoundIdentifier(vec![quoted(&self.qualifier), quoted(&self.name)]),
        }
    }

    fn is_starred(&self) -> bool {
        !matches!(self.sharing, Sharing::Follows)
    }
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn last_part(name: &ObjectName) -> String {
    name.0
        .last()
        .and_then(|part| part.as_ident())
        .map(|part| part.value.to_lowercase())
        .unwrap_or_default()
}

impl Scope {
    /// Adds a relation; `None` if its columns are not known.
    pub(super) fn add(&mut self, qualifier: &str, names: Option<Vec<String>>) {
        let is_taken = self
            .columns
            .iter()
            .any(|column| column.qualifier == qualifier);
        self.has_unknown |= names.is_none() || is_taken;
        let column = |(position, name)| Column {
            qualifier: qualifier.to_owned(),
            name,
            position,
            sharing: Sharing::Alone,
        };
        self.columns
            .extend(names.into_iter().flatten().enumerate().map(column));
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    /// Every column's name, if all are known.
    pub(super) fn names(&self) -> Option<impl Iterator<Item = &str>> {
        (!self.has_unknown).then(|| self.columns.iter().map(|column| column.name.as_str()))
    }

    /// The value of a bare name, if USING shares it.
    pub(super) fn shared(&self, name: &str) -> Option<Expr> {
        let mut named = self
            .columns
            .iter()
            .filter(|column| column.name == name && column.is_starred());
        let only = named.next().filter(|_| named.next().is_none())?;
        matches!(only.sharing, Sharing::Leads(_)).then(|| only.value())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Joins the columns from `left` up to `right` with those from `right` on.
    pub(super) fn join(
        &mut self,
        operator: &mut JoinOperator,
        left: usize,
        right: usize,
        is_mysql: bool,
    ) -> Result<()> {
        use JoinOperator::*;
        // DataFusion knows these only with a side.
        match operator {
            Semi(on) => *operator = LeftSemi(on.clone()),
            Anti(on) => *operator = LeftAnti(on.clone()),
            _ => {}
        }
        let is_right = matches!(operator, Right(_) | RightOuter(_));
        type Common = fn(Expr, Expr) -> Expr;
        let (constraint, common, dropped): (_, Common, _) = match operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, |left, _| left, 0..0),
            Right(on) | RightOuter(on) => (on, |_, right| right, 0..0),
            FullOuter(on) => (on, |left, right| call("coalesce", vec![left, right]), 0..0),
            LeftSemi(on) | LeftAnti(on) => (on, |left, _| left, right..self.width()),
            RightSemi(on) | RightAnti(on) => (on, |_, right| right, left..right),
            _ => return Ok(()),
        };
        let starred = |range: std::ops::Range<usize>| {
            self.columns[range]
                .iter()
                .filter(|column| column.is_starred())
                .map(|column| column.name.clone())
        };
        let names: Vec<String> = match constraint {
            JoinConstraint::Using(names) if !self.has_unknown => {
                names.iter().map(last_part).collect()
            }
            JoinConstraint::Natural if !self.has_unknown => {
                let theirs: HashSet<_> = starred(right..self.width()).collect();
                *constraint = JoinConstraint::On(Expr::value(Value::Boolean(true)));
                starred(left..right)
                    .filter(|name| theirs.contains(name))
                    .collect()
            }
            _ => Vec::new(),
        };
        let mut equalities = Vec::new();
        for name in &names {
            let (ours, theirs) = (
                self.find(name, left..right)?,
                self.find(name, right..self.width())?,
            );
            let (left, right) = (self.columns[ours].value(), self.columns[theirs].value());
            if dropped.is_empty() {
                self.columns[ours].sharing =
                    Sharing::Leads(Box::new(common(left.clone(), right.clone())));
                self.columns[theirs].sharing = Sharing::Follows;
            }
            equalities.push(binary(left, BinaryOperator::Eq, right));
        }
        if let Some(mut condition) = equalities
            .into_iter()
            .reduce(|all, next| binary(all, BinaryOperator::And, next))
        {
            bound_depth(&mut condition)?;
            *constraint = JoinConstraint::On(condition);
        }
        if is_mysql && dropped.is_empty() && !names.is_empty() {
            self.put_shared_first(&names, left, right, is_right);
        }
        self.columns.drain(dropped);
        Ok(())
    }

    /// MySQL's `*` gives the shared columns, and then those of the side whose rows all stay.
    fn put_shared_first(&mut self, names: &[String], left: usize, right: usize, is_right: bool) {
        let joined = &mut self.columns[left..];
        if is_right {
            joined.rotate_left(right - left);
        }
        let mut order: Vec<String> = joined.iter().map(|column| column.name.clone()).collect();
        order.retain(|name| names.contains(name));
        joined.sort_by_cached_key(|column| {
            let position = order.iter().position(|name| *name == column.name);
            position
                .filter(|_| column.is_starred())
                .unwrap_or(usize::MAX)
        });
    }

    fn find(&self, name: &str, side: std::ops::Range<usize>) -> Result<usize> {
        let mut found = side.filter(|&position| {
            self.columns[position].name == name && self.columns[position].is_starred()
        });
        match (found.next(), found.next()) {
            (Some(position), None) => Ok(position),
            (None, _) => Err(not_found(format!(
                "USING ({name}): one side of the join has no such column"
            ))),
            _ => Err(invalid(format!(
                "one side of the join has two columns called {name}; join with ON"
            ))),
        }
    }

    /// Spells out what DataFusion cannot work out: a `*` over shared columns, and the name of one.
    pub(super) fn spell_out(&self, items: Vec<SelectItem>) -> Result<Vec<SelectItem>> {
        let has_shared = self.columns.iter().any(|column| !column.is_starred());
        let item = |expr, name: &str| match expr {
            Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(expr),
            expr => SelectItem::ExprWithAlias {
                expr,
                alias: quoted(name),
            },
        };
        let mut spelled = Vec::with_capacity(items.len());
        for given in items {
            match given {
                SelectItem::Wildcard(_) if has_shared && self.has_unknown => {
                    return Err(invalid(
                        "with USING and a table function in one FROM, list the columns instead of *",
                    ));
                }
                SelectItem::Wildcard(options) if has_shared => {
                    let replacements = options
                        .opt_replace
                        .iter()
                        .flat_map(|replace| &replace.items);
                    for column in self.starred(None, &options) {
                        let mut replacement = replacements
                            .clone()
                            .filter(|item| item.column_name.value.to_lowercase() == column.name);
                        spelled.push(match replacement.next() {
                            Some(replacement) => item(
                                Expr::Nested(Box::new(replacement.expr.clone())),
                                &column.name,
                            ),
                            None => item(column.value(), &column.name),
                        });
                    }
                }
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                    let lower = name.value.to_lowercase();
                    spelled.push(
                        self.shared(&lower)
                            .map_or(SelectItem::UnnamedExpr(Expr::Identifier(name)), |value| {
                                item(value, &lower)
                            }),
                    );
                }
                other => spelled.push(other),
            }
        }
        Ok(spelled)
    }

    fn starred(
        &self,
        qualifier: Option<&str>,
        options: &WildcardAdditionalOptions,
    ) -> impl Iterator<Item = &Column> {
        let mut excluded: Vec<String> = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![last_part(name)],
            Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(last_part).collect(),
            None => Vec::new(),
        };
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
                    .map_or(column.is_starred(), |given| *given == column.qualifier)
        })
    }

    /// If `item` is a `*`: keeps hidden columns out of it, and returns the known names in it.
    pub(super) fn expand(&self, item: &mut SelectItem) -> Option<Vec<String>> {
        let (qualifier, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => (Some(last_part(name)), options),
            _ => return None,
        };
        let mut columns: Vec<_> = self.starred(qualifier.as_deref(), options).collect();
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

    /// The unique name of the hidden column `name`, if one of these tables has it.
    pub(super) fn hidden_name(
        &self,
        qualifier: Option<&str>,
        name: &str,
    ) -> Result<Option<String>> {
        let mut owners = self.hidden.iter().filter(|table| {
            table.names.contains(&name) && qualifier.is_none_or(|given| given == table.qualifier)
        });
        match (owners.next(), owners.next()) {
            (Some(table), Some(_)) => Err(invalid(format!(
                "{name} is ambiguous; write {}.{name}",
                table.qualifier
            ))),
            (table, _) => Ok(table.map(|table| internal_name(name, table.number))),
        }
    }
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}
