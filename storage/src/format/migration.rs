//! Reading what an earlier format version wrote. Files are never rewritten: a commit is brought up
//! to date each time that it is decoded.

use super::schema::{Schema, Term};

/// Starts SQL text that format 1 stored, in which integer `/` and casts to integers cut.
pub const FORMAT_1_MARKER: &str = "/* dialect: format1 */ ";

pub(super) fn mark_view(query: &mut String) {
    query.insert_str(0, FORMAT_1_MARKER);
}

pub(super) fn mark_expressions(schema: &mut Schema) {
    for column in &mut schema.columns {
        if let Some(default) = column.default_sql.as_mut().filter(|sql| !is_literal(sql)) {
            default.insert_str(0, FORMAT_1_MARKER);
        }
    }
    let mut is_computed = false;
    for term in &mut schema.cluster_by {
        if let Term::Sql { text, .. } = term {
            text.insert_str(0, FORMAT_1_MARKER);
            is_computed = true;
        }
    }
    // The value of any expression may have changed, so the stored cluster bounds no longer count.
    schema.cluster_key_id = schema.cluster_key_id.wrapping_add(is_computed.into());
}

/// Whether `sql` is one number or one plain string, which means the same in every dialect.
fn is_literal(sql: &str) -> bool {
    let quoted = sql
        .strip_prefix('\'')
        .and_then(|sql| sql.strip_suffix('\''));
    quoted.is_some_and(|text| !text.contains('\''))
        || sql.parse::<f64>().is_ok()
        || sql.eq_ignore_ascii_case("null")
}
