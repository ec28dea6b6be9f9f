//! Follows excluded values into tables and columns that the exclusions do not name.
//!
//! This is what is known of the tables, and how it is stored. `withholding` decides.

mod shape;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use upfuse_storage::util::lock;

pub(super) use self::shape::{Columns, Naming, Shape};
use super::SourceTable;

/// All clones share one state.
#[derive(Clone, Debug, Default)]
pub(crate) struct Withheld(pub(super) Arc<Mutex<Known>>);

#[derive(Clone, Debug, Default)]
pub(super) struct Known {
    /// The exclusions that have been matched with all the source's tables.
    pub causes: Vec<String>,
    /// By name, in lower case.
    pub shapes: BTreeMap<String, Shape>,
    /// Whether tables are noted although nothing is excluded.
    pub is_survey: bool,
    /// The tables and columns that were withheld, and that the user has not been told of.
    pub news: Vec<(String, Option<String>)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    causes: Vec<String>,
    /// Each with the tables that have it. A table's partitions all share one.
    shapes: Vec<(Vec<String>, Shape)>,
}

impl Known {
    /// Each name that some table has had excluded values under, with the cause.
    pub fn secret_names(&self) -> BTreeMap<&String, &String> {
        self.shapes.values().flat_map(|it| &it.hidden).collect()
    }
}

/// Every commit repeats this, so it leaves out what the mirrored tables tell.
impl Serialize for Withheld {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let known = lock(&self.0);
        let secret = known.secret_names();
        let brief = |(name, shape): (&String, &Shape)| {
            let mut brief = match shape.is_guarded() {
                true => shape.clone(),
                false => Shape::default(),
            };
            let passed = shape.passed.iter().filter(|it| secret.contains_key(it));
            brief.passed = passed.cloned().collect();
            (brief != Shape::default()).then(|| (name.clone(), brief))
        };
        let mut groups = BTreeMap::<Shape, Vec<String>>::new();
        for (name, shape) in known.shapes.iter().filter_map(brief) {
            groups.entry(shape).or_default().push(name);
        }
        let stored = Stored {
            causes: known.causes.clone(),
            shapes: Vec::from_iter(groups.into_iter().map(|(shape, names)| (names, shape))),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Withheld {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { causes, shapes } = Stored::deserialize(deserializer)?;
        let each = |(names, mut shape): (Vec<String>, Shape)| {
            let open = shape
                .columns
                .keys()
                .filter(|it| !shape.hidden.contains_key(*it));
            shape.passed.extend(open.cloned());
            names.into_iter().map(move |name| (name, shape.clone()))
        };
        let known = Known {
            causes,
            shapes: shapes.into_iter().flat_map(each).collect(),
            ..Known::default()
        };
        Ok(Self(Arc::new(Mutex::new(known))))
    }
}

impl Withheld {
    /// One that notes every table, for `Selection::settle`.
    pub fn survey() -> Self {
        let survey = Self::default();
        lock(&survey.0).is_survey = true;
        survey
    }

    /// Starts from what an earlier run stored, as far as `excluded` still asks for it.
    pub fn restore(&self, stored: &Self, excluded: &[String]) {
        let mut known = lock(&stored.0).clone();
        known.causes.retain(|cause| excluded.contains(cause));
        for shape in known.shapes.values_mut() {
            let lifted = shape
                .hidden
                .extract_if(.., |_, cause| !excluded.contains(cause));
            shape.passed.extend(lifted.map(|(column, _)| column));
            shape.whole.take_if(|cause| !excluded.contains(cause));
        }
        *lock(&self.0) = known;
    }

    /// Takes note of tables that are mirrored already, whose columns were let through.
    pub fn recall(&self, tables: &[Arc<SourceTable>]) {
        let mut known = lock(&self.0);
        for table in tables {
            let shape = known.shapes.entry(table.name.to_lowercase()).or_default();
            let names = table.columns.iter().map(|it| it.name.to_lowercase());
            shape.passed.extend(names.clone());
            if shape.columns.is_empty() {
                shape.columns = names.map(|name| (name, None)).collect();
            }
        }
    }

    /// For a source that may be another server now, with other numbers for its tables.
    pub fn forget_ids(&self) {
        lock(&self.0)
            .shapes
            .values_mut()
            .for_each(|it| it.id = None);
    }

    /// Forgets the tables that no longer `exist`, unless they alone know of an excluded name.
    pub fn prune(&self, exists: impl Fn(&str) -> bool) {
        let shapes = &mut lock(&self.0).shapes;
        let present = shapes.iter().filter(|(name, _)| exists(name));
        let covered = present.flat_map(|(_, shape)| shape.hidden.keys().cloned());
        let covered: BTreeSet<_> = covered.collect();
        shapes.retain(|name, shape| {
            let is_last = shape.hidden.keys().any(|column| !covered.contains(column));
            exists(name) || is_last || shape.whole.is_some()
        });
    }

    /// Whether `Selection::settle` has been called for each of these.
    pub fn has_settled(&self, excluded: &[String]) -> bool {
        let known = lock(&self.0);
        excluded.iter().all(|cause| known.causes.contains(cause))
    }

    pub(super) fn has_table(&self, table: &str) -> bool {
        self.cause(table, None).is_some()
    }

    pub(super) fn has_column(&self, table: &str, column: &str) -> bool {
        self.cause(table, Some(column)).is_some()
    }

    pub(super) fn columns_of(&self, table: &str) -> Vec<String> {
        let known = lock(&self.0);
        let shape = known.shapes.get(&table.to_lowercase());
        Vec::from_iter(shape.iter().flat_map(|it| it.hidden.keys().cloned()))
    }

    pub(super) fn cause(&self, table: &str, column: Option<&str>) -> Option<String> {
        let known = lock(&self.0);
        if known.shapes.is_empty() {
            return None;
        }
        let shape = known.shapes.get(&table.to_lowercase())?;
        match column {
            Some(column) => shape.hidden.get(&column.to_lowercase()).cloned(),
            None => shape.whole.clone(),
        }
    }
}
