//! What CREATE TABLE and ALTER TABLE make of a definition.

use crate::mysql::charset::Charset;
use crate::mysql::ddl::{Clause, Constraint, Dialect, Placement, TableDraft, session_dependence};
use crate::mysql::schema::{
    Column, DefaultValue, Definition, Kind, PRIMARY, ROW_ID, Reference, Size, Unique, is_same_name,
};

/// The infix of the names that the server gives to foreign keys.
const NUMBERED: &str = "_ibfk_";

/// A column, and its position before the statement if it had one.
type Traced = (Column, Option<usize>);

/// The names that one statement gives to foreign keys. The server counts on from those that the
/// table had before, whichever the statement drops or adds by name.
fn numbered_names(table: &str, before: &[Reference]) -> impl Iterator<Item = String> + use<> {
    let prefix = format!("{table}{NUMBERED}");
    let number = |reference: &Reference| {
        let digits = reference.name.strip_prefix(&prefix)?;
        digits
            .parse::<u32>()
            .ok()
            .filter(|_| !digits.starts_with('0'))
    };
    let last = u64::from(before.iter().filter_map(number).max().unwrap_or(0));
    (last + 1..).map(move |number| format!("{prefix}{number}"))
}

impl Definition {
    pub(super) fn create(name: &str, draft: TableDraft, charset: &str, dialect: &Dialect) -> Self {
        let mut definition = Self {
            charset: draft.charset.unwrap_or(charset.into()),
            partitioning: draft.partitioning,
            ..Self::default()
        };
        let columns = draft.columns.iter();
        let columns = columns.map(|column| column.resolve(&definition.charset, dialect));
        definition.columns = columns.collect();
        // A generated column can read only those of its kind that come before it.
        for (at, draft) in draft.columns.iter().enumerate() {
            let (columns, expression) = (&definition.columns, draft.expression.as_deref());
            let cause = expression.and_then(|it| session_dependence(it, &columns[at], columns));
            definition.columns[at].depends_on = cause;
        }
        let mut names = numbered_names(name, &[]);
        for constraint in draft.constraints {
            definition.constrain(constraint, &mut names, dialect);
        }
        definition.fill_primary_key();
        definition
    }

    /// The definition after `clauses`, and each column's earlier position. `None` if the server
    /// may have done anything else.
    pub(super) fn alter(
        &self,
        name: &str,
        clauses: &[Clause],
        dialect: &Dialect,
    ) -> Option<(Self, Vec<Option<usize>>)> {
        let mut new = self.clone();
        for clause in clauses {
            match clause {
                Clause::Charset(charset) | Clause::Convert(charset) => {
                    new.charset = charset.clone()
                }
                Clause::Unknown => return None,
                _ => {}
            }
        }
        let origins: Vec<_>;
        let mut columns = self.alter_columns(clauses, &new.charset, dialect)?;
        self.place_row_id(&mut columns, dialect)?;
        (new.columns, origins) = columns.into_iter().unzip();

        let renamed = |old: &mut String| {
            let origin = Some(self.position(old)?);
            let position = origins.iter().position(|other| *other == origin)?;
            *old = new.columns[position].name.clone();
            Some(())
        };
        let all_stay = |names: &mut [String]| names.iter_mut().all(|it| renamed(it).is_some());
        new.uniques.retain_mut(|it| all_stay(&mut it.columns));
        new.references.retain_mut(|it| all_stay(&mut it.columns));
        new.partitioning.take_if(|it| !all_stay(&mut it.columns));

        for clause in clauses {
            new.drop_constraint(clause, self)?;
        }
        let mut names = numbered_names(name, &self.references);
        let may_merge = |it: &Column| !dialect.is_strict && it.kind.may_repeat_labels();
        for clause in clauses {
            match clause {
                Clause::Constrain(it) => new.constrain(it.clone(), &mut names, dialect),
                Clause::Convert(_) if new.columns.iter().any(may_merge) => return None,
                Clause::Convert(charset) => new.convert(Charset::named(charset)?),
                _ => {}
            }
        }
        new.fill_primary_key();
        Some((new, origins))
    }

    /// The server first changes all old columns at once, by their old names. It then adds and
    /// moves columns in the statement's order, by their new names.
    fn alter_columns(
        &self,
        clauses: &[Clause],
        charset: &str,
        dialect: &Dialect,
    ) -> Option<Vec<Traced>> {
        let mut columns: Vec<Traced> = (self.columns.iter().cloned())
            .zip((0..).map(Some))
            .collect();
        let find = |columns: &[Traced], old: &str| {
            let origin = Some(self.position(old)?);
            columns.iter().position(|column| column.1 == origin)
        };
        for clause in clauses {
            let (old, may_lack) = match clause {
                Clause::DropColumn { old, may_lack } | Clause::Change { old, may_lack, .. } => {
                    (old, *may_lack)
                }
                Clause::RenameColumn { old, .. }
                | Clause::Default { old, .. }
                | Clause::Visibility { old, .. } => (old, false),
                _ => continue,
            };
            let at = match find(&columns, old) {
                None if may_lack => continue,
                found => found?,
            };
            match clause {
                Clause::Change { column, .. } => {
                    columns[at].0 = column.resolve(charset, dialect);
                    // Each value becomes the first label that equals it.
                    if !dialect.is_strict && columns[at].0.kind.may_repeat_labels() {
                        return None;
                    }
                    // We keep no expressions, so a generated column counts as a new one.
                    if columns[at].0.is_generated {
                        columns[at].1 = None;
                    }
                }
                Clause::RenameColumn { new, .. } => columns[at].0.name = new.clone(),
                Clause::Visibility { is_invisible, .. } => {
                    let known = &mut columns[at].0.is_invisible;
                    *known = known.and(Some(*is_invisible));
                }
                Clause::Default { default, .. } => {
                    columns[at].0.default = default.clone();
                    columns[at].0.forget_ambiguous_default();
                }
                _ => drop(columns.remove(at)),
            }
        }
        for clause in clauses {
            let (column, placement) = match clause {
                Clause::Add {
                    column,
                    may_exist: true,
                    ..
                } if self.position(&column.name).is_some() => continue,
                Clause::Add {
                    column, placement, ..
                } => ((column.resolve(charset, dialect), None), placement),
                Clause::Change { old, placement, .. } if *placement != Placement::Unspecified => {
                    let at = find(&columns, old)?;
                    (columns.remove(at), placement)
                }
                _ => continue,
            };
            let named = |name| columns.iter().position(|it| is_same_name(&it.0.name, name));
            let at = match placement {
                Placement::Unspecified => columns.len(),
                Placement::First => 0,
                Placement::After(name) => named(name)? + 1,
            };
            columns.insert(at, column);
        }
        let mut names = std::collections::HashSet::new();
        let is_new = |column: &Traced| names.insert(column.0.name.to_lowercase());
        columns.iter().all(is_new).then_some(columns)
    }

    /// MySQL moves a key like the one that it generates back to the first place, whatever the
    /// statement says. Fails if it may or may not have done so.
    fn place_row_id(&self, columns: &mut [Traced], dialect: &Dialect) -> Option<()> {
        let is_row_id = |name: &String| is_same_name(name, ROW_ID);
        let is_its_key = |it: &Unique| it.name == PRIMARY && it.columns.iter().all(is_row_id);
        let old = self
            .column(ROW_ID)
            .filter(|it| it.is_invisible != Some(false));
        let at = columns.iter().position(|it| is_row_id(&it.0.name));
        let (Some(old), Some(at @ 1..)) = (old, at) else {
            return Some(());
        };
        if dialect.is_mariadb || !self.uniques.iter().any(is_its_key) {
            return Some(());
        }
        let generated = Kind::Integer {
            bytes: 8,
            is_unsigned: true,
        };
        let is_sure = dialect.keeps_row_id_first
            && (old.is_invisible, old.is_auto_increment, &old.kind)
                == (Some(true), true, &generated)
            && columns[at] == (old.clone(), Some(0));
        is_sure.then(|| columns[..=at].rotate_right(1))
    }

    /// Fails where a name that we made up, as the server would have, may not be the server's.
    fn drop_constraint(&mut self, clause: &Clause, old: &Self) -> Option<()> {
        if let Clause::DropIndex(name) | Clause::DropConstraint(name) = clause {
            // The server adds a number to a name that is taken, perhaps by an index we ignore.
            let stem = name.trim_end_matches(|char: char| char.is_ascii_digit());
            let stem = stem.strip_suffix('_').unwrap_or(name);
            let may_be = |it: &Unique| is_same_name(&it.name, name) || is_same_name(&it.name, stem);
            if old.keys().next().is_some_and(may_be) {
                return None;
            }
            self.uniques.retain(|unique| !may_be(unique));
        }
        if let Clause::DropReference(name) | Clause::DropConstraint(name) = clause {
            let is_known = old.references.iter().any(|it| is_same_name(&it.name, name));
            let is_surely_other = matches!(clause, Clause::DropConstraint(_))
                && !name.contains(NUMBERED)
                && name.parse::<u32>().is_err();
            if !is_known && !is_surely_other && old.references.iter().any(|it| it.has_action()) {
                return None;
            }
            self.references.retain(|it| !is_same_name(&it.name, name));
        }
        Some(())
    }

    fn constrain(
        &mut self,
        constraint: Constraint,
        names: &mut impl Iterator<Item = String>,
        dialect: &Dialect,
    ) {
        match constraint {
            Constraint::Unique(unique) => {
                // MariaDB checks a long unique value by a hidden hash of it.
                self.may_hide_columns |= dialect.is_mariadb && unique.name != PRIMARY;
                self.uniques.push(unique);
            }
            Constraint::Reference(mut reference) => {
                if reference.name.is_empty() {
                    reference.name.extend(names.next());
                }
                self.references.push(reference);
            }
            Constraint::OnExpression => self.may_hide_columns = true,
        }
    }

    fn fill_primary_key(&mut self) {
        let primary = self.uniques.iter().filter(|unique| unique.name == PRIMARY);
        for name in primary.flat_map(|unique| &unique.columns) {
            let mut columns = self.columns.iter_mut();
            if let Some(column) = columns.find(|column| is_same_name(&column.name, name)) {
                column.nullable = false;
            }
        }
    }

    /// CONVERT TO CHARACTER SET, which makes a TEXT large enough for as many characters as before.
    fn convert(&mut self, to: Charset) {
        for column in &mut self.columns {
            match &mut column.kind {
                Kind::Text { charset, size } => {
                    if let Size::Large(bytes) = *size {
                        *size = Size::large(bytes / charset.max_char_bytes() * to.max_char_bytes());
                    }
                    *charset = to;
                }
                // Servers differ in whether they convert the labels or only their name.
                Kind::Labels {
                    charset, labels, ..
                } if *charset != to => {
                    for label in labels {
                        label.take_if(|label| !label.is_ascii());
                    }
                    *charset = to;
                    if matches!(&column.default, DefaultValue::Text(text) if !text.is_ascii()) {
                        column.default = DefaultValue::Unknown;
                    }
                }
                _ => {}
            }
        }
    }

    /// The names that the server gave to foreign keys follow their table's.
    pub(super) fn rename(&mut self, old: &str, new: &str) {
        for reference in &mut self.references {
            if let Some(number) = reference.name.strip_prefix(&format!("{old}{NUMBERED}")) {
                reference.name = format!("{new}{NUMBERED}{number}");
            }
        }
    }
}
