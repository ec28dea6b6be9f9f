//! What every rule starts from: the dialect, the types of its operands, and DataFusion's functions.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, Volatility};
use datafusion::physical_expr::create_physical_expr;
use upfuse_syntax::Dialect;

use crate::batches::no_columns;
use crate::error::{Failure, Result, invalid, not_found};
use crate::functions::type_name;
use crate::settings::Zone;

/// Plans a call, given the name that it was called by and its arguments.
pub(super) type Rule = fn(&Typing, &str, Vec<Expr>) -> Result<Expr>;
/// Names, the numbers of arguments, and the rule. It hides DataFusion's function of that name.
pub(super) type Function = (&'static [&'static str], RangeInclusive<usize>, Rule);

/// The rules, for one query in one dialect.
#[derive(Debug)]
pub(crate) struct Semantics {
    pub dialect: Dialect,
    pub zone: Zone,
    pub started_us: i64,
    pub state: &'static SessionState,
}

impl Semantics {
    pub(crate) fn over<'a>(&'a self, schema: &'a DFSchema) -> Typing<'a> {
        Typing {
            schema,
            dialect: self.dialect,
            zone: &self.zone,
            started_us: self.started_us,
            state: self.state,
        }
    }
}

/// What a rule knows of the place where an expression stands.
#[derive(Clone, Copy)]
pub(crate) struct Typing<'a> {
    pub schema: &'a DFSchema,
    pub dialect: Dialect,
    pub zone: &'a Zone,
    /// What `now()` returns.
    pub started_us: i64,
    /// Holds DataFusion's own functions.
    pub state: &'a SessionState,
}

impl Typing<'_> {
    pub(crate) fn is_mysql(&self) -> bool {
        self.dialect == Dialect::MySql
    }

    pub(crate) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self.schema)?)
    }

    pub(crate) fn types_of(&self, exprs: &[Expr]) -> Result<Vec<DataType>> {
        exprs.iter().map(|expr| self.type_of(expr)).collect()
    }

    /// The value of an expression that is the same for every row, unless computing it fails.
    pub(crate) fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Some(value.clone());
        }
        let varies = |part: &Expr| {
            Ok(match part {
                Expr::ScalarFunction(call) => {
                    call.func.signature().volatility == Volatility::Volatile
                }
                Expr::Literal(..) | Expr::Cast(_) | Expr::BinaryExpr(_) | Expr::Case(_) => false,
                _ => true,
            })
        };
        if expr.exists(varies).ok()? {
            return None;
        }
        let (properties, context) = (
            self.state.execution_props(),
            PhysicalPlanningContext::default(),
        );
        let compiled = create_physical_expr(expr, &DFSchema::empty(), properties, &context).ok()?;
        let values = compiled.evaluate(&no_columns(1).ok()?).ok()?;
        ScalarValue::try_from_array(&values.into_array(1).ok()?, 0).ok()
    }

    /// A call of DataFusion's own function.
    pub(crate) fn builtin(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let function = self.state.scalar_functions().get(name);
        let function = function.ok_or_else(|| not_found(format!("unknown function {name}")))?;
        self.apply(function.clone(), args)
    }

    /// A call whose arguments are converted to the types that its signature asks for.
    pub(crate) fn apply(&self, function: Arc<ScalarUDF>, args: Vec<Expr>) -> Result<Expr> {
        let given = args.iter().map(|arg| Ok(arg.to_field(self.schema)?.1));
        let given = given.collect::<Result<Vec<_>>>()?;
        let Ok(wanted) = fields_with_udf(&given, function.as_ref()) else {
            return Err(self.misfit(function.name(), &args));
        };
        let converted = args.into_iter().zip(given.iter().zip(&wanted)).map(
            |(arg, (given, wanted))| match given.data_type() == wanted.data_type() {
                true => Ok(arg),
                false => self.convert(arg, wanted.data_type()),
            },
        );
        let args = converted.collect::<Result<Vec<_>>>()?;
        Ok(function.call(args))
    }

    /// The error for a function or operator that is not defined on these types.
    pub(crate) fn misfit(&self, name: &str, args: &[Expr]) -> Failure {
        let types = match self.types_of(args) {
            Ok(types) => types,
            Err(failure) => return failure,
        };
        let names: Vec<_> = types.iter().map(type_name).collect();
        invalid(format!(
            "{name} does not take ({:.200}); check the arguments, or write a CAST",
            names.join(", ")
        ))
    }
}
