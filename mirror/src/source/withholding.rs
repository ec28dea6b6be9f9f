//! Deciding which tables and columns may hold excluded values.
//!
//! Migrations copy a table under another name, and no log says where a value came from. So each
//! column is judged once, when it is first seen, and is withheld if any of these holds:
//!
//! 1. The source says that it is an excluded column, renamed or in a table made like its own.
//! 2. It has the name of an excluded column, unless its table is most like one that may keep it.
//! 3. Its table is like one with an excluded column, and has this one in place of that.
//! 4. It is named after an excluded column of such a table, as `ssn_new` is in a change of type.
//!
//! What is withheld stays so. It therefore does no harm that definitions arrive out of order, from
//! the catalog and from the log.

use upfuse_storage::util::lock;

use super::withheld::{Columns, Known, Naming, Shape, Withheld};
use super::{Message, Problem, Selection};

impl Selection {
    /// A source shows each definition that it reads, with all columns, before it asks `has_table`
    /// or `has_column` about it. `id` and the columns' numbers are those that a rename keeps, if
    /// the source has any.
    pub fn notice<'a>(
        &self,
        table: &str,
        id: Option<u64>,
        columns: impl IntoIterator<Item = (&'a str, Option<i64>)>,
    ) {
        let mut known = lock(&self.withheld.0);
        if !self.excluded.is_empty() || known.is_survey {
            let columns = columns.into_iter();
            let columns = columns.map(|(name, number)| (name.to_lowercase(), number));
            self.judge(&mut known, &table.to_lowercase(), id, columns.collect());
        }
    }

    /// The table `to` has or may get the rows of `from`: it is `from` renamed, is made like it, or
    /// takes it as a partition. Either may be unselected.
    pub fn notice_heir(&self, from: &str, to: &str) {
        if !self.excluded.is_empty() {
            let mut known = lock(&self.withheld.0);
            self.inherit(&mut known, &from.to_lowercase(), &to.to_lowercase());
        }
    }

    /// A statement renames columns of `table`, each from its first name to its second, all at once.
    pub fn notice_renames(&self, table: &str, renames: &[(&str, &str)]) {
        if self.excluded.is_empty() || renames.is_empty() {
            return;
        }
        let (mut known, table) = (lock(&self.withheld.0), table.to_lowercase());
        let before = known.shapes.get(&table).cloned().unwrap_or_default();
        let (mut after, secret) = (before.clone(), known.secret_names());
        for (old, _) in renames {
            after.columns.remove(&old.to_lowercase());
        }
        for (old, new) in renames {
            let (old, new) = (old.to_lowercase(), new.to_lowercase());
            let by_name = secret.get(&old).filter(|_| !before.passed.contains(&old));
            let cause = self.exclusion_of_column(&table, &old);
            match cause.or(before.hidden.get(&old)).or(by_name.copied()) {
                Some(cause) => _ = after.hidden.insert(new.clone(), cause.clone()),
                None => _ = after.passed.insert(new.clone()),
            }
            after.columns.insert(new, None);
        }
        store(&mut known, &table, after);
    }

    /// Matches the exclusions that are new with all the tables of a `survey`. Other tables keep
    /// their columns of the same names, unless they are evidently copies and `may_withhold`.
    pub fn settle(&self, survey: &Withheld, may_withhold: impl Fn(&str) -> bool) {
        let (mut known, survey) = (lock(&self.withheld.0), lock(&survey.0));
        let earlier = Self {
            excluded: known.causes.clone(),
            ..self.clone()
        };
        for (name, shape) in &survey.shapes {
            earlier.judge(&mut known, name, shape.id, shape.columns.clone());
        }
        let mut originals = Vec::new();
        for (name, shape) in &mut known.shapes {
            let before = shape.clone();
            self.mark_excluded(name, shape);
            if *shape != before {
                originals.push((name.clone(), shape.clone()));
            }
        }
        for (original, model) in &originals {
            for (name, seen) in &survey.shapes {
                let naming = self.naming(name, original);
                let is_copy =
                    naming == Naming::Derived && model.likeness(&seen.columns, naming).is_some();
                if is_copy && may_withhold(name) {
                    let mut shape = known.shapes.get(name).cloned().unwrap_or_default();
                    shape.whole = shape.whole.or(model.whole.clone());
                    let missing = model.cause_of_missing(&seen.columns);
                    for column in seen.columns.keys() {
                        let in_place = missing.filter(|_| !model.columns.contains_key(column));
                        let cause = model.hidden.get(column).or(in_place).cloned();
                        shape.hidden.extend(cause.map(|it| (column.clone(), it)));
                    }
                    store(&mut known, name, shape);
                }
            }
        }
        known.causes.clone_from(&self.excluded);
    }

    /// A warning for each table and column that was withheld since the last call.
    pub fn take_warnings(&self) -> Vec<Problem> {
        let mut known = lock(&self.withheld.0);
        let mut news = std::mem::take(&mut known.news);
        // A table also inherits the names that an excluded column had before.
        news.retain(|(table, column)| {
            let has =
                |name| (known.shapes.get(table)).is_some_and(|it| it.columns.contains_key(name));
            column.as_ref().is_none_or(has)
        });
        drop(known);
        let warning = |(table, column): (String, Option<String>)| {
            let cause = self.withheld.cause(&table, column.as_deref())?;
            let (is_news, kind, path) = match &column {
                Some(column) => (
                    self.has_table(&table)
                        && !self.has_column(&table, column)
                        && self.exclusion_of_column(&table, column).is_none(),
                    "column",
                    format!("{table}.{column}"),
                ),
                None => (
                    self.lists_table(&table) && !self.has_table(&table),
                    "table",
                    table,
                ),
            };
            is_news.then(|| Problem {
                table: None,
                what: format!("{kind} {path} is left out, since it may hold the values of {cause}"),
                fix: Message::from("if it does not, add ").with_option("include", &path),
            })
        };
        news.into_iter().filter_map(warning).collect()
    }

    fn judge(&self, known: &mut Known, table: &str, id: Option<u64>, columns: Columns) {
        let is_as_seen = |shape: &Shape| shape.id == id && shape.columns == columns;
        if known.shapes.get(table).is_some_and(is_as_seen) {
            return;
        }
        let mut shapes = known.shapes.iter();
        let same = shapes.find(|(_, shape)| id.is_some() && shape.id == id);
        let same = same.map(|(name, shape)| (name.clone(), shape.clone()));
        if let Some((name, _)) = same.as_ref().filter(|(name, _)| name != table) {
            self.inherit(known, name, table);
            known.shapes.entry(name.clone()).or_default().id = None;
        }
        let same = same.map(|(_, shape)| shape);
        let own = known.shapes.get(table).cloned().unwrap_or_default();
        // The source's numbers leave no doubt about which table it is, and which column is which.
        let model = match same {
            Some(_) => None,
            None => self.most_alike(known, table, &columns),
        };
        let (mut shape, secret) = (own.clone(), known.secret_names());
        for (column, number) in &columns {
            let numbered = same.as_ref().and_then(|it| it.cause_of_number(*number));
            let modelled = model.and_then(|(name, model)| {
                (model.hidden.get(column)).or(self.exclusion_of_column(name, column))
            });
            // Of a table that awaits a copy, no more than this may have been stored.
            let is_recalled = own.columns.is_empty() && own.passed.contains(column);
            let modelled = modelled.filter(|_| !is_recalled);
            let is_passed = own.passed.contains(column)
                || model.is_some_and(|(_, model)| model.passed.contains(column));
            let suspected = || {
                let earlier = model.map(|(_, model)| model).into_iter();
                let mut earlier = earlier.chain(same.is_none().then_some(&own));
                let in_place = earlier.find_map(|it| it.cause_of_missing(&columns));
                let by_name = secret.get(column).copied();
                let modelled = model.into_iter().flat_map(|(_, model)| &model.hidden);
                let mut hidden = own.hidden.iter().chain(modelled);
                let successor =
                    hidden.find(|(name, _)| Naming::of(column, name) == Naming::Derived);
                let successor = successor.map(|(_, cause)| cause);
                by_name.or(in_place).or(successor).filter(|_| !is_passed)
            };
            match numbered.or(modelled).or_else(suspected) {
                Some(cause) => _ = shape.hidden.entry(column.clone()).or_insert(cause.clone()),
                None => _ = shape.passed.insert(column.clone()),
            }
        }
        let inherited = model.and_then(|(_, model)| model.whole.clone());
        shape.whole = shape.whole.or(inherited.filter(|_| own.passed.is_empty()));
        let whole = shape.whole.clone();
        (shape.id, shape.columns) = (id, columns);
        self.mark_excluded(table, &mut shape);
        // A pattern that keeps out the shadow tables of migrations says nothing of their rows.
        if model.is_some()
            && self
                .exclusion_of_table(table)
                .is_some_and(|it| it.contains('*'))
        {
            shape.whole = whole;
        }
        if own.id != id {
            // All that it withholds is news.
            known.shapes.remove(table);
        }
        store(known, table, shape);
    }

    /// The known table that one with `columns` is most likely a copy of, or a later form of.
    fn most_alike<'a>(
        &self,
        known: &'a Known,
        table: &str,
        columns: &Columns,
    ) -> Option<(&'a String, &'a Shape)> {
        let shapes = known.shapes.iter().filter(|_| !self.excluded.is_empty());
        let rated = shapes.filter_map(|(name, shape)| {
            let likeness = shape.likeness(columns, self.naming(table, name))?;
            Some(((likeness, shape.is_guarded()), (name, shape)))
        });
        let best = rated.max_by_key(|(rating, _)| *rating);
        best.map(|(_, model)| model)
    }

    fn inherit(&self, known: &mut Known, from: &str, to: &str) {
        let [model, mut heir] =
            [from, to].map(|it| known.shapes.get(it).cloned().unwrap_or_default());
        // The table that an excluded shadow table replaces goes on being mirrored.
        let is_shadow = |cause: &String| {
            !heir.passed.is_empty()
                && (cause.contains('*') || self.naming(from, to) == Naming::Derived)
        };
        let whole = model.whole.or(self.exclusion_of_table(from).cloned());
        let whole = whole.filter(|cause| !is_shadow(cause));
        heir.whole = heir.whole.or(whole);
        heir.hidden.extend(model.hidden);
        heir.passed.extend(model.passed);
        if heir.columns.is_empty() {
            heir.columns = model.columns;
        }
        let told = known.news.len();
        store(known, to, heir);
        // A source with numbers shows each table, so this can wait until a partition becomes one.
        if model.id.is_some() {
            known.news.truncate(told);
        }
    }

    /// Notes what the exclusions themselves name.
    fn mark_excluded(&self, table: &str, shape: &mut Shape) {
        for column in shape.columns.keys() {
            let cause = self.exclusion_of_column(table, column).cloned();
            shape.hidden.extend(cause.map(|it| (column.clone(), it)));
        }
        shape.whole = (self.exclusion_of_table(table).cloned()).or(shape.whole.take());
    }

    fn naming(&self, name: &str, original: &str) -> Naming {
        match name == original {
            true => Naming::Same,
            false => Naming::of(self.schemas.split(name).1, self.schemas.split(original).1),
        }
    }
}

fn store(known: &mut Known, table: &str, mut shape: Shape) {
    let before = known.shapes.remove(table).unwrap_or_default();
    shape.passed.retain(|it| !shape.hidden.contains_key(it));
    let columns = shape
        .hidden
        .keys()
        .filter(|it| !before.hidden.contains_key(*it));
    let whole = (shape.whole.is_some() && before.whole.is_none()).then_some(None);
    let news = columns.cloned().map(Some).chain(whole);
    known
        .news
        .extend(news.map(|column| (table.to_owned(), column)));
    known.shapes.insert(table.to_owned(), shape);
}
