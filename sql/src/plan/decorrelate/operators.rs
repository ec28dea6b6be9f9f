//! Makes one operator of a subquery work on the rows for all outer rows at once.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, EmptyRelation, Expr, ExprFunctionExt, ExprSchemable, FetchType, Limit,
    LogicalPlan, SkipType, SortExpr, Unnest, Window, cast, lit, scalar_subquery,
};

use super::{Rewriter, build, references, refuse};

/// A part of a subquery. Its plan has the columns that it had, and those named here.
pub(super) struct KeyedPlan {
    pub plan: LogicalPlan,
    /// The rows for one outer row are those that agree in these.
    pub keys: Vec<Column>,
    /// Columns that later operators, or the join with the outer rows, need.
    pub values: Vec<Column>,
    /// How the rows for one outer row are ordered, which matters to LIMIT.
    pub order: Vec<SortExpr>,
}

impl KeyedPlan {
    pub(super) fn new(plan: LogicalPlan, keys: Vec<Column>, values: Vec<Column>) -> Self {
        let order = Vec::new();
        Self {
            plan,
            keys,
            values,
            order,
        }
    }

    pub(super) fn carried(&self) -> Vec<Column> {
        [&self.keys[..], &self.values].concat()
    }

    /// The outer columns, each with the column that holds its value.
    pub(super) fn renaming(&self, outer: &[Column]) -> Vec<(Column, Column)> {
        outer.iter().cloned().zip(self.values.clone()).collect()
    }

    fn project(mut self, mut exprs: Vec<Expr>) -> Result<Self> {
        exprs.extend(build::exprs(&self.carried()));
        exprs.extend(self.order.iter().map(|key| key.expr.clone()));
        self.plan = build::project(self.plan, exprs)?;
        Ok(self)
    }

    fn aggregate(mut self, keys: &[Expr], calls: Vec<Expr>) -> Result<Self> {
        let keys = [&build::exprs(&self.carried()), keys].concat();
        self.plan = build::aggregate(self.plan, keys, calls)?;
        self.order.clear();
        Ok(self)
    }
}

/// The rows that a LIMIT keeps, if it skips none.
pub(super) fn first_rows(limit: &Limit) -> Option<usize> {
    match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
        (SkipType::Literal(0), FetchType::Literal(count)) => count,
        _ => None,
    }
}

/// Such a LIMIT needs no sort.
pub(super) fn is_first_value(limit: &Limit) -> bool {
    first_rows(limit) == Some(1) && limit.input.schema().fields().len() == 1
}

impl Rewriter {
    /// Puts `node`, which has one input, over `rows`. Their first values are the `outer` columns.
    /// An aggregate gives rows only for the keys that have some.
    pub(super) fn keyed_operator(
        &self,
        node: &LogicalPlan,
        mut rows: KeyedPlan,
        outer: &[Column],
    ) -> Result<KeyedPlan> {
        let (names, inputs) = (rows.renaming(outer), node.inputs());
        let bind = |expr| references::bind(expr, &names, &inputs);
        let bind_all = |exprs: Vec<Expr>| exprs.into_iter().map(bind).collect::<Result<Vec<_>>>();
        let bind_order = |keys: &[SortExpr]| {
            let bound = |key: &SortExpr| Ok(key.with_expr(bind(key.expr.clone())?));
            keys.iter().map(bound).collect::<Result<Vec<_>>>()
        };
        let own = node.schema().columns();
        if let Some((exprs, _)) = build::as_projection(node) {
            return rows.project(build::all_named(bind_all(exprs)?, &own));
        }
        match node {
            LogicalPlan::Filter(_) => {
                rows.plan = build::filter(rows.plan, bind_all(node.expressions())?)?;
            }
            LogicalPlan::Sort(sort) => return self.sorted(rows, bind_order(&sort.expr)?),
            LogicalPlan::Limit(limit) if is_first_value(limit) => {
                let first =
                    |column: &Column| first_value(column.clone().into(), rows.order.clone());
                let name = self.new_column("first");
                let calls = own.iter().map(|column| build::named(first(column), &name));
                let calls = calls.collect();
                let first = build::all_named(vec![name.into()], &own);
                return rows.aggregate(&[], calls)?.project(first);
            }
            LogicalPlan::Limit(limit) => return self.limited(rows, limit),
            LogicalPlan::Aggregate(aggregate) => {
                let mut keys = build::map_exprs(node, bind)?;
                let calls = keys.split_off(aggregate.group_expr.len());
                return rows.aggregate(&keys, calls);
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                return rows.aggregate(&build::exprs(&own), Vec::new());
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let order = bind_order(distinct.sort_expr.as_deref().unwrap_or_default())?;
                let on = bind_all(distinct.on_expr.clone())?;
                let (mut rows, number) = self.numbered(self.sorted(rows, order)?, on)?;
                rows.plan = build::filter(rows.plan, vec![number.eq(lit(1_i64))])?;
                let selected = bind_all(distinct.select_expr.clone())?;
                return rows.project(build::all_named(selected, &own));
            }
            LogicalPlan::Window(_) => {
                let calls = build::map_exprs(node, |call| partitioned(bind(call)?, &rows.keys))?;
                rows.plan = LogicalPlan::Window(Window::try_new(calls, Arc::new(rows.plan))?);
            }
            LogicalPlan::Unnest(unnest) => {
                let (lists, options) = (unnest.exec_columns.clone(), unnest.options.clone());
                let unnest = Unnest::try_new(Arc::new(rows.plan), lists, options)?;
                rows.plan = LogicalPlan::Unnest(unnest);
            }
            _ => return refuse("DISTRIBUTE BY in a correlated subquery", "a join"),
        }
        Ok(rows)
    }

    /// Only notes the order. Its columns are pruned unless a later operator uses them.
    fn sorted(&self, mut rows: KeyedPlan, order: Vec<SortExpr>) -> Result<KeyedPlan> {
        let names: Vec<_> = order.iter().map(|_| self.new_column("order")).collect();
        let keys = order.iter().map(|key| key.expr.clone()).collect();
        rows.plan = build::extend(rows.plan, build::all_named(keys, &names))?;
        let by_name = |(key, name): (&SortExpr, Column)| key.with_expr(name.into());
        rows.order = order.iter().zip(names).map(by_name).collect();
        Ok(rows)
    }

    /// Numbers the rows from 1, for each outer row and each value of `groups`.
    fn numbered(&self, mut rows: KeyedPlan, groups: Vec<Expr>) -> Result<(KeyedPlan, Expr)> {
        let mut call = row_number().partition_by([build::exprs(&rows.keys), groups].concat());
        if !rows.order.is_empty() {
            call = call.order_by(rows.order.clone());
        }
        let name = self.new_column("number");
        let calls = vec![build::named(call.build()?, &name)];
        rows.plan = LogicalPlan::Window(Window::try_new(calls, Arc::new(rows.plan))?);
        Ok((rows, cast(name.into(), DataType::Int64)))
    }

    fn limited(&self, rows: KeyedPlan, limit: &Limit) -> Result<KeyedPlan> {
        let (mut rows, mut number) = self.numbered(rows, Vec::new())?;
        let count = |given: &Expr| match (given.contains_outer(), given) {
            (true, _) => refuse("an outer column in LIMIT", "row_number()"),
            (_, Expr::Literal(ScalarValue::Int64(Some(..0)), _)) => {
                refuse("a negative LIMIT or OFFSET", "0 or more")
            }
            _ => Ok(cast(given.clone(), DataType::Int64)),
        };
        let mut terms = Vec::new();
        // NULL is the same as leaving the clause out.
        if let Some(skip) = limit.skip.as_deref().map(count).transpose()? {
            let skip = build::case(vec![(skip.clone().is_null(), lit(0_i64))], Some(skip));
            terms.push(number.clone().gt(skip.clone()));
            number = number - skip;
        }
        if let Some(fetch) = limit.fetch.as_deref().map(count).transpose()? {
            terms.push(number.lt_eq(fetch).is_not_false());
        }
        rows.plan = build::filter(rows.plan, terms)?;
        Ok(rows)
    }

    /// The `value` of an aggregate after a left join, in which a NULL `key` means no rows. Not all
    /// aggregates are NULL then: a count is 0.
    pub(super) fn or_empty(
        &self,
        value: Expr,
        key: &Column,
        call: &Expr,
        input: &LogicalPlan,
    ) -> Result<Expr> {
        let name = match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => call.func.name().to_owned(),
            _ => String::new(),
        };
        let empty = match name.as_str() {
            "sum" | "avg" | "min" | "max" => return Ok(value),
            "count" => lit(ScalarValue::new_zero(&call.get_type(input.schema())?)?),
            _ => {
                let empty = Aggregate::try_new(no_rows(input), Vec::new(), vec![call.clone()])?;
                scalar_subquery(Arc::new(self.rewrite(LogicalPlan::Aggregate(empty))?))
            }
        };
        let is_missing = Expr::from(key.clone()).is_null();
        Ok(build::case(vec![(is_missing, empty)], Some(value)))
    }
}

pub(super) fn no_rows(like: &LogicalPlan) -> Arc<LogicalPlan> {
    Arc::new(LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: like.schema().clone(),
    }))
}

fn partitioned(call: Expr, keys: &[Column]) -> Result<Expr> {
    let changed = call.transform_up(|mut part| {
        if let Expr::WindowFunction(call) = &mut part {
            call.params.partition_by.splice(..0, build::exprs(keys));
        }
        Ok(Transformed::yes(part))
    })?;
    Ok(changed.data)
}
