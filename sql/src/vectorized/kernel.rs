//! An expression that is computed by one of our kernels, and otherwise stands for DataFusion's.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::natives::Width;
use super::numbers::{Range, Set};
use super::text::{self, Pattern};
use super::{Expr, case};

#[derive(Clone, Debug)]
pub(super) enum Kernel {
    Test {
        operand: Expr,
        test: Test,
        is_negated: bool,
    },
    /// AND or OR of terms that cannot fail, and cost less than passing over rows would.
    Logic {
        terms: Vec<Expr>,
        is_and: bool,
    },
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Expr>,
    },
    Substring(Expr, std::ops::Range<usize>),
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Range(Range, Width),
    Set(Set, Width),
    Texts(Vec<String>),
    Like(Pattern),
}

impl Test {
    fn of(&self, values: &ArrayRef) -> BooleanBuffer {
        match self {
            Self::Range(range, width) => range.test(values, *width),
            Self::Set(set, width) => set.test(values, *width),
            Self::Texts(texts) => (texts.iter())
                .map(|wanted| text::equal(values.as_string_view(), wanted))
                .reduce(|some, more| &some | &more)
                .unwrap_or_else(|| BooleanBuffer::new_unset(values.len())),
            Self::Like(pattern) => pattern.test(values.as_string_view()),
        }
    }
}

impl Kernel {
    /// `None` leaves the batch to DataFusion.
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ArrayRef>> {
        let column = |expr: &Expr| expr.evaluate(batch)?.into_array(batch.num_rows());
        Ok(match self {
            Self::Test {
                operand,
                test,
                is_negated,
            } => {
                let values = column(operand)?;
                let passes = test.of(&values);
                let passes = if *is_negated { !&passes } else { passes };
                Some(Arc::new(BooleanArray::new(passes, values.nulls().cloned())))
            }
            Self::Logic { terms, is_and } => {
                let join = if *is_and { and_kleene } else { or_kleene };
                let mut all = column(&terms[0])?.as_boolean().clone();
                for term in &terms[1..] {
                    let deciding = match is_and {
                        true => all.false_count(),
                        false => all.true_count(),
                    };
                    if deciding < all.len() {
                        all = join(&all, column(term)?.as_boolean())?;
                    }
                }
                Some(Arc::new(all))
            }
            Self::Case {
                branches,
                otherwise,
            } => {
                let branch = |(when, then): &(Expr, Expr)| Ok((column(when)?, column(then)?));
                let branches = branches.iter().map(branch).collect::<Result<Vec<_>>>();
                // A part may fail on a row that does not reach it.
                match (branches, otherwise.as_ref().map(column).transpose()) {
                    (Ok(branches), Ok(otherwise)) => {
                        Some(case::pick(&branches, otherwise.as_ref())?)
                    }
                    _ => None,
                }
            }
            Self::Substring(operand, places) => {
                let parts = text::ascii_part(column(operand)?.as_string_view(), places);
                parts.map(|parts| Arc::new(parts) as ArrayRef)
            }
        })
    }
}

#[derive(Debug)]
pub(super) struct Vectorized {
    pub plain: Expr,
    pub kernel: Kernel,
}

impl PhysicalExpr for Vectorized {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.plain.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        match self.kernel.evaluate(batch)? {
            Some(values) => Ok(ColumnarValue::Array(values)),
            None => self.plain.evaluate(batch),
        }
    }

    fn children(&self) -> Vec<&Expr> {
        self.plain.children()
    }

    /// The kernel is bound to the old ones.
    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        self.plain.clone().with_new_children(children)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plain.fmt_sql(f)
    }
}

impl PartialEq for Vectorized {
    fn eq(&self, other: &Self) -> bool {
        self.plain.eq(&other.plain)
    }
}

impl Eq for Vectorized {}

impl Hash for Vectorized {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.plain.hash(state);
    }
}

impl fmt::Display for Vectorized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.plain, f)
    }
}
