//! DELETE, UPDATE and MERGE.

use sqlparser::ast::{Expr, TableWithJoins, With};

use super::Name;
use super::cell::Cell;

/// DELETE, UPDATE or MERGE.
pub struct Mutation {
    /// The WITH clause before the verb.
    pub with: Option<With>,
    /// The table that changes.
    pub table: Name,
    /// What expressions call the table: its alias or its name, in lower case.
    pub qualifier: String,
    /// What follows the table's name.
    pub kind: MutationKind,
}

/// How a mutation finds its rows.
pub enum MutationKind {
    /// By WHERE.
    Filtered(Box<Filtered>),
    /// By a join with a source.
    Merge(Box<Merge>),
}

/// DELETE or UPDATE.
pub struct Filtered {
    /// The relations of USING or FROM.
    pub others: Vec<TableWithJoins>,
    /// The WHERE clause.
    pub condition: Option<Expr>,
    /// What happens to the rows that pass it.
    pub action: Action,
}

/// MERGE, from USING on.
pub struct Merge {
    /// The relation after USING.
    pub source: TableWithJoins,
    /// The join condition.
    pub on: Expr,
    /// A row takes the first that applies.
    pub clauses: Vec<Clause>,
}

/// One WHEN.
#[derive(Clone)]
pub struct Clause {
    /// Which rows it is for.
    pub case: Case,
    /// What follows AND.
    pub condition: Option<Expr>,
    /// What follows THEN.
    pub action: Action,
}

/// Which sides of a MERGE's join have a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    /// Both.
    Matched,
    /// NOT MATCHED.
    OnlyInSource,
    /// NOT MATCHED BY SOURCE.
    OnlyInTarget,
}

/// What happens to a row.
#[derive(Clone)]
pub enum Action {
    /// DO NOTHING.
    Nothing,
    /// It is deleted.
    Delete,
    /// The assigned columns change, and the others stay.
    Update(Assigned),
    /// A row is added; columns without a value get their defaults.
    Insert(Assigned),
}

/// Where the columns of a new row get their values.
#[derive(Clone)]
pub enum Assigned {
    /// `*`: each from the source column of its name.
    ByName,
    /// Each from the source column at its position.
    ByPosition,
    /// A value for every column, in the table's order.
    All(Vec<Cell>),
    /// Columns and their values, which all see the row as it was.
    Listed(Vec<(String, Cell)>),
    /// Each value sees the columns that were assigned before it.
    InOrder(Vec<(String, Cell)>),
}

impl Action {
    /// The values of an UPDATE or INSERT.
    pub fn assigned(&self) -> Option<&Assigned> {
        match self {
            Self::Update(assigned) | Self::Insert(assigned) => Some(assigned),
            Self::Nothing | Self::Delete => None,
        }
    }

    /// The assigned values that are not literals.
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let cells: Vec<&mut Cell> = match self {
            Self::Insert(Assigned::All(cells)) => cells.iter_mut().collect(),
            Self::Insert(Assigned::Listed(pairs))
            | Self::Update(Assigned::Listed(pairs) | Assigned::InOrder(pairs)) => {
                pairs.iter_mut().map(|(_, cell)| cell).collect()
            }
            _ => Vec::new(),
        };
        cells.into_iter().filter_map(|cell| match cell {
            Cell::Expression(expr) => Some(expr.as_mut()),
            _ => None,
        })
    }
}
