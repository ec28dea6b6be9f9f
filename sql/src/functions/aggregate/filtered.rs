//! `FILTER` for an aggregate over a window. DataFusion keeps that clause where our window operator
//! cannot read it, so the condition becomes the last argument.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

/// `function` of the rows in which one more argument is true.
pub(crate) fn filtered(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Filtered {
        name: format!("{}[FILTER]", function.name()),
        signature: Signature::user_defined(Volatility::Immutable),
        function,
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Filtered {
    name: String,
    signature: Signature,
    function: Arc<AggregateUDF>,
}

fn but_last<T>(args: &[T]) -> &[T] {
    &args[..args.len().saturating_sub(1)]
}

fn without_condition(args: AccumulatorArgs) -> AccumulatorArgs {
    AccumulatorArgs {
        exprs: but_last(args.exprs),
        expr_fields: but_last(args.expr_fields),
        ..args
    }
}

fn fields_of(types: &[DataType]) -> Vec<FieldRef> {
    let field = |found: &DataType| Arc::new(Field::new("", found.clone(), true));
    types.iter().map(field).collect()
}

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let wanted = fields_with_udf(&fields_of(but_last(types)), self.function.as_ref())?;
        let wanted = wanted.iter().map(|field| field.data_type().clone());
        Ok(wanted.chain([DataType::Boolean]).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.return_field(&fields_of(types))?.data_type().clone())
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(but_last(args))
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.function.supports_null_handling_clause()
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let all = self.function.accumulator(without_condition(args))?;
        Ok(Box::new(Passing(all)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let all = (self.function).create_sliding_accumulator(without_condition(args))?;
        Ok(Box::new(Passing(all)))
    }
}

#[derive(Debug)]
struct Passing(Box<dyn Accumulator>);

fn passing(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let Some((condition, values)) = columns.split_last() else {
        return internal_err!("FILTER has no condition");
    };
    let kept = |column: &ArrayRef| Ok(filter(column, condition.as_boolean())?);
    values.iter().map(kept).collect()
}

impl Accumulator for Passing {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&passing(columns)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&passing(columns)?)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}
