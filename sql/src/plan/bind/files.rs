//! Files in FROM. Their columns have to be known here, before any optimizer runs. So the conditions
//! of WHERE are tried on the `name=value` folders first, and files that fail one are never opened.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem};
use upfuse_formats::input::{FILE_NAME_COLUMN, Input, partition_values};
use upfuse_syntax::visit_expressions;

use super::Binder;
use super::conditions::unqualified;
use super::scope::HiddenColumns;
use crate::context::Context;
use crate::error::Result;
use crate::internal_names::internal_name;
use crate::plan::Planner;
use crate::scan::{FileSource, is_hidden_column};

/// The columns that `select` names, in lower case, each with its qualifier if it has one.
pub(super) fn named_columns(select: &Select) -> Vec<(Option<String>, String)> {
    let is_alias = |name: &str| {
        let mut items = select.projection.iter();
        items.any(|item| {
            matches!(item, SelectItem::ExprWithAlias { expr, alias }
            if alias.value.eq_ignore_ascii_case(name) && !matches!(expr, Expr::Identifier(_)))
        })
    };
    let mut named = Vec::new();
    _ = visit_expressions(select, |expr| {
        match expr {
            Expr::Identifier(name) if !name.value.starts_with('@') && !is_alias(&name.value) => {
                named.push((None, name.value.to_lowercase()));
            }
            Expr::CompoundIdentifier(parts) if let [.., table, name] = parts.as_slice() => {
                named.push((Some(table.value.to_lowercase()), name.value.to_lowercase()));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    named
}

impl Binder<'_> {
    /// The files that the query knows as `qualifier`.
    pub(super) fn files(
        &mut self,
        context: &Context,
        qualifier: &str,
        patterns: &[String],
        options: &[(String, String)],
    ) -> Result<Arc<dyn TableProvider>> {
        let input = match self.pruned_files(context, qualifier, patterns, options)? {
            Some(input) => input,
            None => context.open_files(patterns, &context.settings.input, options, None)?,
        };
        for field in input.schema().fields() {
            self.names.record(field.name());
        }
        let is_free = !has_column(&input, FILE_NAME_COLUMN);
        let mut source = FileSource::new(input, &self.planner.environment.zone);
        if self.wants_hidden && is_free {
            let number = self.relations.len();
            source = source.with_file_name(&internal_name(FILE_NAME_COLUMN, number));
            self.scope().hidden.push(HiddenColumns {
                qualifier: qualifier.to_owned(),
                number,
                names: vec![FILE_NAME_COLUMN],
            });
        }
        Ok(Arc::new(source))
    }

    /// The files that WHERE leaves, unless it takes all of them to answer the query.
    fn pruned_files(
        &self,
        context: &Context,
        qualifier: &str,
        patterns: &[String],
        overrides: &[(String, String)],
    ) -> Result<Option<Arc<Input>>> {
        let Some(scope) = self.scopes.last().filter(|it| !it.conditions.is_empty()) else {
            return Ok(None);
        };
        let mut options = context.input_options(&context.settings.input, overrides)?;
        let listed = context.find_files(patterns, &options, overrides)?;
        // Opening the files reports what is wrong with their folders.
        let values = partition_values(&listed, &options).ok();
        let Some(values) = values.filter(|it| it.num_columns() > 0 && listed.len() > 1) else {
            return Ok(None);
        };
        let mut is_kept = vec![true; listed.len()];
        for condition in &scope.conditions {
            let flags = self.evaluate(context, &unqualified(condition, qualifier), &values);
            for (is_kept, flag) in is_kept.iter_mut().zip(flags.into_iter().flatten()) {
                *is_kept &= flag;
            }
        }
        // If none is left, the first tells the columns.
        is_kept[0] |= !is_kept.contains(&true);
        let kept = listed.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
        let kept: Vec<_> = kept.map(|(file, _)| file.clone()).collect();
        if kept.len() == listed.len() {
            return Ok(None);
        }
        options.partition_types = Some(values.schema());
        let input = Input::open_listed(&kept, &options, None)?;
        // A file's own column of a folder's name may have a type that compares differently.
        let schema = input.schema();
        let is_typed_alike = values.schema_ref().fields().iter().all(|folder| {
            let mut fields = schema.fields().iter();
            fields.all(|field| {
                field.name().to_lowercase() != folder.name().to_lowercase()
                    || field.data_type() == folder.data_type()
                    || field.data_type().is_integer() && folder.data_type().is_integer()
            })
        });
        // A column that these files lack may be in the others.
        let has_all_columns = scope.named_columns.iter().all(|(table, name)| {
            table.as_ref().is_some_and(|table| table != qualifier)
                || is_hidden_column(name)
                || has_column(&input, name)
        });
        Ok((is_typed_alike && has_all_columns).then(|| context.files.keep(input)))
    }

    /// Whether `condition` holds for each row of `values`. `None` if it reads other columns, fails,
    /// or holds for the NULLs that an outer join would put in the place of the rows left out.
    fn evaluate(
        &self,
        context: &Context,
        condition: &Expr,
        values: &RecordBatch,
    ) -> Option<Vec<bool>> {
        let schema = values.schema();
        let nulls = schema
            .fields()
            .iter()
            .map(|it| new_null_array(it.data_type(), 1));
        let nulls = RecordBatch::try_new(schema.clone(), nulls.collect()).ok()?;
        let rows = concat_batches(&schema, [&nulls, values]).ok()?;
        let planner = Planner::new(context).in_dialect(self.planner.environment.dialect);
        let flags = planner
            .compile(condition, &schema)
            .ok()?
            .evaluate(&rows)
            .ok()?;
        let mut flags = flags
            .as_boolean_opt()?
            .iter()
            .map(|flag| flag == Some(true));
        (!flags.next()?).then(|| flags.collect())
    }
}

fn has_column(input: &Input, name: &str) -> bool {
    let schema = input.schema();
    let mut fields = schema.fields().iter();
    fields.any(|field| field.name().to_lowercase() == name)
}
