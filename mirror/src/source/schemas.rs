//! The databases or schemas of one mirror, and the one name that each of their tables goes by.

use serde::{Deserialize, Serialize};
use upfuse_storage::{Error, ErrorKind, Result, TableName};

use super::is_same_name;

/// A MySQL database or a PostgreSQL schema, and the database that it becomes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub source: String,
    pub target: String,
}

/// The first is the mirror's own: its state is stored under that target's name.
///
/// Between the mirror and a source, a table is named by one string. That is `table` in the first
/// schema and `schema.table` in the others, so adding a schema renames no table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schemas(Vec<Schema>);

impl Schemas {
    /// Without `targets` each schema keeps its name.
    pub fn new(sources: Vec<String>, targets: Option<Vec<String>>) -> Result<Self> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Invalid, message));
        let targets = targets.unwrap_or_else(|| sources.clone());
        if targets.len() != sources.len() {
            return refuse(format!(
                "the source's URL needs one name after into= for each of {}",
                sources.join(", ")
            ));
        }
        if sources.iter().chain(&targets).any(String::is_empty) {
            return refuse("the source's URL has an empty name of a database or schema".into());
        }
        for (at, (source, target)) in sources.iter().zip(&targets).enumerate() {
            if targets[..at].iter().any(|it| is_same_name(it, target)) {
                return refuse(format!("the source's URL names {target} twice"));
            }
            let clashes = |other: &&String| {
                is_same_name(other, source)
                    || strip_schema(other, source).is_some()
                    || strip_schema(source, other).is_some()
            };
            if let Some(other) = sources[..at].iter().find(clashes) {
                return refuse(format!(
                    "one mirror cannot tell the tables of {other} from those of {source}"
                ));
            }
        }
        let pairs = sources.into_iter().zip(targets);
        let schema = |(source, target)| Schema { source, target };
        Ok(Self(pairs.map(schema).collect()))
    }

    /// One schema that keeps its name.
    pub fn one(name: &str) -> Self {
        let (source, target) = (name.to_owned(), name.to_owned());
        Self(vec![Schema { source, target }])
    }

    pub fn all(&self) -> &[Schema] {
        &self.0
    }

    /// Their names on the source.
    pub fn sources(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|schema| &*schema.source)
    }

    /// The databases that they become.
    pub fn targets(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|schema| &*schema.target)
    }

    pub fn has_target(&self, database: &str) -> bool {
        self.targets().any(|target| is_same_name(target, database))
    }

    /// Whether both take a name for the same table, and keep that in the same database.
    pub fn has_same_target(&self, other: &Self, name: &str) -> bool {
        match (self.locate(name), other.locate(name)) {
            ((Some(ours), table), (Some(theirs), other_table)) => {
                is_same_name(&ours.source, &theirs.source)
                    && is_same_name(&ours.target, &theirs.target)
                    && table == other_table
            }
            _ => false,
        }
    }

    /// The name of `table` in `schema`, which is one of these in any letter case.
    pub fn name_of(&self, schema: &str, table: &str) -> String {
        let mut sources = self.sources().enumerate();
        match sources.find(|(_, source)| is_same_name(source, schema)) {
            // A table of the first schema may itself be called `other.table`.
            Some((0, _)) if self.qualified(table).is_none() => table.to_owned(),
            found => format!("{}.{table}", found.map_or(schema, |(_, source)| source)),
        }
    }

    /// The schema and the table that a name stands for.
    pub fn split<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        let (schema, table) = self.locate(name);
        (schema.map_or("", |schema| &schema.source), table)
    }

    /// Where readers find the table of this name.
    pub fn target_of(&self, name: &str) -> TableName {
        let (schema, table) = self.locate(name);
        TableName::new(schema.map_or("", |schema| &schema.target), table)
    }

    fn locate<'a>(&'a self, name: &'a str) -> (Option<&'a Schema>, &'a str) {
        match self.qualified(name) {
            Some((schema, table)) => (Some(schema), table),
            None => (self.0.first(), name),
        }
    }

    fn qualified<'a>(&'a self, name: &'a str) -> Option<(&'a Schema, &'a str)> {
        let mut schemas = self.0.iter().filter(|_| self.0.len() > 1);
        schemas.find_map(|schema| Some((schema, strip_schema(name, &schema.source)?)))
    }
}

fn strip_schema<'a>(name: &'a str, schema: &str) -> Option<&'a str> {
    let mut dots = name.match_indices('.').map(|(at, _)| at);
    let at = dots.find(|&at| is_same_name(&name[..at], schema))?;
    Some(&name[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schemas(list: &str) -> Result<Schemas> {
        Schemas::new(list.split(',').map(String::from).collect(), None)
    }

    #[test]
    fn every_name_leads_back_to_its_schema_and_table() {
        for list in ["a", "a,b", "a.x,b,ab"] {
            let schemas = schemas(list).unwrap();
            for schema in schemas.sources() {
                for table in ["t", "a.t", "b.t", "B.t", "a.x.t", "b.", ".", "a.b.t"] {
                    let name = schemas.name_of(schema, table);
                    assert_eq!(schemas.split(&name), (schema, table), "{name} in {list}");
                }
            }
        }
        assert_eq!(schemas("a").unwrap().name_of("a", "a.t"), "a.t");
        assert_eq!(schemas("a,b").unwrap().name_of("a", "t"), "t");
    }

    #[test]
    fn lists_that_would_mix_tables_up_are_refused() {
        for list in ["a,A", "a,a.b", "a.b,a", "a,"] {
            assert!(schemas(list).is_err(), "{list}");
        }
    }
}
