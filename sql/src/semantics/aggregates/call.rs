//! One call of an aggregate function, over groups or over a window.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, WindowFrame};

use crate::error::{Result, invalid, not_found};
use crate::functions::aggregate::{Collect, Reduction, Summarized, filtered, sliding};
use crate::semantics::{Typing, json};

/// What follows OVER.
#[derive(Clone)]
pub(crate) struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub frame: WindowFrame,
}

/// All of a call but its arguments.
#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub typing: &'a Typing<'a>,
    pub name: &'a str,
    pub distinct: bool,
    pub filter: Option<Box<Expr>>,
    pub order_by: Vec<SortExpr>,
    pub ignores_nulls: bool,
    /// For percentiles: whether WITHIN GROUP says DESC.
    pub descends: bool,
    pub window: Option<Window>,
}

impl Call<'_> {
    /// A call of `kernel`, which honours the clauses that are left.
    pub(super) fn of(self, mut kernel: Arc<AggregateUDF>, mut args: Vec<Expr>) -> Expr {
        let (distinct, filter) = (self.distinct, self.filter);
        let null_treatment = self.ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        let Some(window) = self.window else {
            let order = self.order_by;
            let call =
                AggregateFunction::new_udf(kernel, args, distinct, filter, order, null_treatment);
            return Expr::AggregateFunction(call);
        };
        if let Some(condition) = filter {
            kernel = filtered(kernel);
            args.push(*condition);
        }
        Expr::from(WindowFunction {
            fun: kernel.into(),
            params: WindowFunctionParams {
                args,
                partition_by: window.partition_by,
                order_by: window.order_by,
                window_frame: window.frame,
                filter: None,
                null_treatment,
                distinct,
            },
        })
    }

    /// The same for a result that no order of the rows can change.
    pub(super) fn unordered(mut self, kernel: Arc<AggregateUDF>, args: Vec<Expr>) -> Expr {
        self.order_by.clear();
        self.of(kernel, args)
    }

    /// DataFusion's function of this name.
    pub(super) fn kernel(&self, name: &str) -> Result<Arc<AggregateUDF>> {
        let kernel = self.typing.state.aggregate_functions().get(name).cloned();
        kernel.ok_or_else(|| not_found(format!("unknown function {name}")))
    }

    /// Leaves out the rows in which `condition` does not hold.
    pub(super) fn only(mut self, condition: Expr) -> Self {
        let both = self
            .filter
            .into_iter()
            .fold(condition, |ours, given| given.and(ours));
        self.filter = Some(Box::new(both));
        self
    }

    pub(super) fn constant(&self, value: Expr, to: &DataType, role: &str) -> Result<ScalarValue> {
        let converted = self.typing.convert(self.typing.number(value)?, to)?;
        let constant = self
            .typing
            .constant(&converted)
            .filter(|value| !value.is_null());
        constant.ok_or_else(|| invalid(format!("{} needs {role}", self.name)))
    }

    /// DataFusion's function `name` over groups, and `function` where that would go wrong.
    pub(super) fn summarized(
        mut self,
        name: &str,
        function: Summarized,
        args: Vec<Expr>,
    ) -> Result<Expr> {
        self.order_by.clear();
        if self.distinct {
            let result = self.typing.type_of(&args[0])?;
            let required = args.len();
            return self.collected(
                Reduction::Summarized(function),
                args,
                required,
                field(result),
            );
        }
        let kernel = match self.window {
            Some(_) => sliding(name, function),
            None => self.kernel(name)?,
        };
        Ok(self.of(kernel, args))
    }

    /// A call that reduces all rows of a group at once. Rows with NULL among the first `required`
    /// values are left out.
    pub(super) fn collected(
        mut self,
        reduction: Reduction,
        values: Vec<Expr>,
        required: usize,
        result: Field,
    ) -> Result<Expr> {
        let mut args = Vec::new();
        let mut position = |value: Expr| {
            args.iter()
                .position(|known| *known == value)
                .unwrap_or_else(|| {
                    args.push(value);
                    args.len() - 1
                })
        };
        let mut distinct = Vec::new();
        for value in values.iter().filter(|_| self.distinct) {
            distinct.push(position(self.typing.comparable(value.clone())?));
        }
        let mut order = Vec::new();
        for key in std::mem::take(&mut self.order_by) {
            let options = SortOptions::new(!key.asc, key.nulls_first);
            order.push((position(self.typing.comparable(key.expr)?), options));
        }
        let values: Vec<usize> = values.into_iter().map(position).collect();
        // DataFusion tells calls apart by their names and arguments.
        let directions = order
            .iter()
            .map(|(at, options)| format!(", ORDER BY ${} {options}", at + 1));
        let name = format!(
            "{}[{reduction}{}{}{}]",
            self.name.trim_start_matches('\u{1f}'),
            if self.distinct { ", DISTINCT" } else { "" },
            if required > 0 { ", NOT NULL" } else { "" },
            directions.collect::<String>(),
        );
        let kernel = Collect {
            name,
            required: values[..required].to_vec(),
            values,
            order,
            distinct,
            reduction,
            result: Arc::new(result),
        };
        (self.distinct, self.ignores_nulls) = (false, false);
        Ok(self.of(Arc::new(AggregateUDF::new_from_impl(kernel)), args))
    }

    /// The field of a result that is one of the values.
    pub(super) fn field_of(&self, value: &Expr) -> Result<Field> {
        let plain = field(self.typing.type_of(value)?);
        Ok(match json::is_json(self.typing, value) {
            true => crate::batches::as_json(plain),
            false => plain,
        })
    }
}

pub(super) fn field(data_type: DataType) -> Field {
    Field::new_list_field(data_type, true)
}
