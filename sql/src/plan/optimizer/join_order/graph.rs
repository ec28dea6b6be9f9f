//! A tree of joins, as relations and the conditions between them.
//!
//! Inner joins may go in any order. The other side of an outer, semi- or anti-join is *attached*:
//! it may be joined to any rows that have the columns which its condition names.
//!
//! Whatever can fail must see no row that it did not see before. So such a condition waits for all
//! relations that were below it, and the side of a join on which a key can fail stays in one piece.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Projection};

use super::Set;
use crate::internal_names::internal_name;
use crate::join_keys::KeySet;
use crate::plan::optimizer::estimate::{Estimate, Values};

/// Calls that take any value of their arguments' types.
const SAFE_CALLS: &[&str] = &["row_key", "canonical", "coalesce", "lower", "upper"];

pub(super) struct Relation {
    /// No two columns of a graph have the same name.
    pub plan: LogicalPlan,
    pub estimate: Estimate,
    pub attachment: Option<Attachment>,
}

pub(super) struct Attachment {
    /// As if the relation were on the right.
    pub kind: JoinType,
    /// The relation's own keys come second.
    pub on: Vec<(Expr, Expr)>,
    pub filter: Option<Expr>,
    pub null_equality: NullEquality,
    pub needs: Set,
}

/// A condition that all rows meet.
pub(super) struct Term {
    pub expr: Expr,
    pub needs: Set,
    /// If it can be a key: the operands of its equality, and what each needs.
    pub sides: Option<[(Expr, Set); 2]>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub relations: Vec<Relation>,
    /// Columns that are all equal, each with its relation.
    pub classes: Vec<Vec<(usize, Column)>>,
    pub terms: Vec<Term>,
    /// The columns of the whole. A mark belongs to no relation, and comes last.
    pub outputs: Vec<Column>,
    /// By name: the relation and position of each column.
    places: HashMap<String, Vec<(Column, usize, usize)>>,
}

/// Orders and estimates a plan that the graph takes whole.
type Planner<'a> = dyn FnMut(&LogicalPlan) -> Result<(LogicalPlan, Estimate)> + 'a;

/// Some relations, and their columns that a step of the plan gives.
struct Part<'a> {
    set: Set,
    columns: Vec<Column>,
    schema: &'a DFSchema,
}

/// Whether a graph can start at this step.
pub(super) fn is_root(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if !join.null_aware) || comes_apart(plan)
}

fn comes_apart(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => may_move(join),
        LogicalPlan::SubqueryAlias(alias) => comes_apart(&alias.input),
        LogicalPlan::Filter(filter) => {
            !filter.predicate.is_volatile() && comes_apart(&filter.input)
        }
        LogicalPlan::Projection(projection) => {
            (projection.expr.iter()).all(|expr| column_of(expr).is_some())
                && comes_apart(&projection.input)
        }
        _ => false,
    }
}

fn may_move(join: &Join) -> bool {
    let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    !matches!(
        join.join_type,
        JoinType::Full | JoinType::LeftMark | JoinType::RightMark
    ) && !join.null_aware
        && (join.null_equality == NullEquality::NullEqualsNothing
            || join.join_type != JoinType::Inner)
        && !keys.chain(&join.filter).any(Expr::is_volatile)
}

fn column_of(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Alias(alias) if alias.metadata.is_none() => column_of(&alias.expr),
        other => other.try_as_col(),
    }
}

/// Whatever can fail is a call; the casts that are left only widen.
fn can_fail(expr: &Expr) -> bool {
    let is_unsafe = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call) if !SAFE_CALLS.contains(&call.name())))
    };
    expr.exists(is_unsafe).unwrap_or(true)
}

/// `expr` in terms of the graph's columns.
fn translated(expr: &Expr, parts: &[&Part]) -> Result<Expr> {
    let changed = expr.clone().transform_up(|piece| {
        let found = piece.try_as_col().and_then(|column| {
            let own = |part: &&Part| {
                Some(part.columns[part.schema.maybe_index_of_column(column)?].clone())
            };
            parts.iter().find_map(own)
        });
        Ok(found.map_or(Transformed::no(piece), |own| Transformed::yes(own.into())))
    })?;
    Ok(changed.data)
}

impl Graph {
    pub(super) fn new(plan: &LogicalPlan, planner: &mut Planner) -> Result<Self> {
        let mut graph = Self::default();
        graph.outputs = match plan {
            LogicalPlan::Join(join) => graph.add_join(join, Set::BITS as usize, planner)?.1,
            _ => graph.add(plan, Set::BITS as usize, planner)?.columns,
        };
        Ok(graph)
    }

    fn place(&self, column: &Column) -> Option<(usize, usize)> {
        let mut named = self.places.get(&column.name)?.iter();
        named.find(|own| own.0 == *column).map(|own| (own.1, own.2))
    }

    pub(super) fn values(&self, column: &Column) -> Option<&Values> {
        let (relation, position) = self.place(column)?;
        self.relations[relation].estimate.columns.get(position)
    }

    /// The relations that `expr` names.
    pub(super) fn named_by(&self, expr: &Expr) -> Set {
        let places = expr
            .column_refs()
            .into_iter()
            .filter_map(|column| self.place(column));
        places.fold(0, |set, (relation, _)| set | 1 << relation)
    }

    /// Adds up to `room` relations.
    fn add<'a>(
        &mut self,
        plan: &'a LogicalPlan,
        room: usize,
        planner: &mut Planner,
    ) -> Result<Part<'a>> {
        let (set, columns) = match plan {
            _ if room < 2 || !comes_apart(plan) => return self.add_whole(plan, planner),
            LogicalPlan::Join(join) => self.add_join(join, room, planner)?,
            _ => {
                let below = self.add(plan.inputs()[0], room, planner)?;
                if let LogicalPlan::Filter(filter) = plan {
                    self.add_terms(&translated(&filter.predicate, &[&below])?, below.set);
                }
                let LogicalPlan::Projection(projection) = plan else {
                    let schema = plan.schema();
                    return Ok(Part { schema, ..below });
                };
                let kept =
                    projection.expr.iter().filter_map(column_of).map(|column| {
                        Ok(below.columns[below.schema.index_of_column(column)?].clone())
                    });
                (below.set, kept.collect::<Result<_>>()?)
            }
        };
        let schema = plan.schema();
        Ok(Part {
            set,
            columns,
            schema,
        })
    }

    fn add_whole<'a>(&mut self, whole: &'a LogicalPlan, planner: &mut Planner) -> Result<Part<'a>> {
        let (mut plan, estimate) = planner(whole)?;
        let (relation, given) = (self.relations.len(), plan.schema().columns());
        let mut columns = given.clone();
        for (position, column) in columns.iter_mut().enumerate() {
            let clashes = |(other, ..): &(Column, _, _)| {
                other.relation == column.relation
                    || other.relation.is_none()
                    || column.relation.is_none()
            };
            if (self.places.get(&column.name)).is_some_and(|named| named.iter().any(clashes)) {
                let name = internal_name(&internal_name(&column.name, relation), position);
                *column = Column::new(column.relation.clone(), name);
            }
            let named = self.places.entry(column.name.clone()).or_default();
            named.push((column.clone(), relation, position));
        }
        if columns != given {
            plan = renamed(plan, given, &columns)?;
        }
        self.relations.push(Relation {
            plan,
            estimate,
            attachment: None,
        });
        Ok(Part {
            set: 1 << relation,
            columns,
            schema: whole.schema(),
        })
    }

    fn add_join(
        &mut self,
        join: &Join,
        room: usize,
        planner: &mut Planner,
    ) -> Result<(Set, Vec<Column>)> {
        use JoinType::*;
        let is_swapped = matches!(join.join_type, Right | RightSemi | RightAnti | RightMark);
        let (kind, mut sides) = (join.join_type, [&join.left, &join.right]);
        let mut keys: [Vec<_>; 2] = <(_, _)>::into(join.on.iter().map(|(l, r)| (l, r)).unzip());
        if is_swapped {
            sides.reverse();
            keys.reverse();
        }
        let is_inner = kind == Inner && may_move(join);
        let room_for = |side: usize, room| {
            let is_free = may_move(join) && (side == 0 || is_inner);
            match is_free && !keys[side].iter().any(|key| can_fail(key)) {
                true => room,
                false => 1,
            }
        };
        let first = self.add(sides[0], room_for(0, room - 1), planner)?;
        let left = room - first.set.count_ones() as usize;
        let second = self.add(sides[1], room_for(1, left), planner)?;
        let both = match is_swapped {
            true => [&second, &first],
            false => [&first, &second],
        };
        let on = keys[0]
            .iter()
            .zip(&keys[1])
            .map(|(own, other)| Ok((translated(own, &[&first])?, translated(other, &[&second])?)));
        let on = on.collect::<Result<Vec<_>>>()?;
        let filter = (join.filter.as_ref()).map(|filter| translated(filter, &both));
        let (filter, set) = (filter.transpose()?, first.set | second.set);
        if is_inner {
            for (pair, key) in on.into_iter().zip(&keys[0]) {
                let is_plain = KeySet::supports(&key.get_type(first.schema)?);
                self.add_equality(pair, is_plain, [first.set, second.set]);
            }
            filter.inspect(|filter| self.add_terms(filter, set));
        } else {
            let named = on.iter().map(|(key, _)| key).chain(&filter);
            let named = named.fold(0, |set, expr| set | self.named_by(expr)) & first.set;
            let waits = named == 0 || filter.as_ref().is_some_and(can_fail);
            self.relations[second.set.trailing_zeros() as usize].attachment = Some(Attachment {
                kind: if is_swapped { kind.swap() } else { kind },
                on,
                filter,
                null_equality: join.null_equality,
                needs: if waits { first.set } else { named },
            });
        }
        let mut columns = match kind {
            Inner | Left | Right | Full => [&both[0].columns[..], &both[1].columns].concat(),
            _ => first.columns,
        };
        if matches!(kind, LeftMark | RightMark) {
            columns.push(Column::new_unqualified(internal_name("mark", 0)));
        }
        Ok((set, columns))
    }

    /// What a condition needs that names `named`, among the relations `below` it.
    fn needs(&self, named: Set, below: Set) -> Set {
        let attachments = super::members(named).flat_map(|at| &self.relations[at].attachment);
        match named {
            0 => below,
            _ => attachments.fold(named, |needs, attachment| needs | attachment.needs),
        }
    }

    fn add_terms(&mut self, condition: &Expr, below: Set) {
        for term in split_conjunction(condition) {
            let named = if can_fail(term) {
                0
            } else {
                self.named_by(term)
            };
            self.terms.push(Term {
                expr: term.clone(),
                needs: self.needs(named, below),
                sides: None,
            });
        }
    }

    fn add_equality(&mut self, (left, right): (Expr, Expr), is_plain: bool, below: [Set; 2]) {
        let member = |expr: &Expr| {
            let column = expr.try_as_col().filter(|_| is_plain)?;
            Some((self.place(column)?.0, column.clone()))
        };
        if let (Some(left), Some(right)) = (member(&left), member(&right)) {
            let mut class = Vec::new();
            for member in [left, right] {
                match self.classes.iter().position(|own| own.contains(&member)) {
                    Some(known) => class.extend(self.classes.remove(known)),
                    None if class.contains(&member) => {}
                    None => class.push(member),
                }
            }
            return self.classes.push(class);
        }
        let [left, right] = [(left, below[0]), (right, below[1])].map(|(expr, below)| {
            let needs = self.needs(self.named_by(&expr), below);
            (expr, needs)
        });
        self.terms.push(Term {
            expr: left.0.clone().eq(right.0.clone()),
            needs: left.1 | right.1,
            sides: Some([left, right]),
        });
    }
}

/// The `columns` of `plan`, under `names`.
pub(super) fn renamed(
    plan: LogicalPlan,
    columns: Vec<Column>,
    names: &[Column],
) -> Result<LogicalPlan> {
    let named = columns
        .into_iter()
        .zip(names)
        .map(|(column, name)| match column == *name {
            true => Expr::Column(column),
            false => Expr::Column(column).alias_qualified(name.relation.clone(), &name.name),
        });
    Projection::try_new(named.collect(), plan.into()).map(LogicalPlan::Projection)
}
