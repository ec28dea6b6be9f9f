//! Walking a syntax tree. Use these in place of `sqlparser`'s functions and of `Visit::visit`.
//!
//! Those compile a walk of the whole grammar for each visitor, which is most of a megabyte and half a
//! minute of the build. Here all visitors share one walk, and one more for those that change the tree.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, Ident, ObjectName, OrderBy, OrderByExpr, Query, Select, Statement,
    TableFactor, ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut,
};

/// The one visitor that trees see.
struct Shared<'a, V: ?Sized>(&'a mut V);

/// Keeps what a visitor stops with, so that its type need not show.
struct Stopping<'a, V, B>(&'a mut V, Option<B>);

macro_rules! forward {
    ($visitor:ident, $($mutable:ident)?) => {
        forward!($visitor, [$($mutable)?],
            pre_visit_query post_visit_query Query,
            pre_visit_select post_visit_select Select,
            pre_visit_relation post_visit_relation ObjectName,
            pre_visit_table_factor post_visit_table_factor TableFactor,
            pre_visit_expr post_visit_expr Expr,
            pre_visit_statement post_visit_statement Statement,
            pre_visit_value post_visit_value ValueWithSpan,
            pre_visit_ident post_visit_ident Ident,
            pre_visit_order_by post_visit_order_by OrderBy,
            pre_visit_order_by_expr post_visit_order_by_expr OrderByExpr,
            pre_visit_group_by post_visit_group_by GroupByExpr
        );
    };
    ($visitor:ident, $mutable:tt, $($pre:ident $post:ident $node:ty),*) => {
        impl $visitor for Shared<'_, dyn $visitor<Break = ()> + '_> {
            type Break = ();
            $(forward!(shared $pre $mutable $node); forward!(shared $post $mutable $node);)*
        }

        impl<V: $visitor> $visitor for Stopping<'_, V, V::Break> {
            type Break = ();
            $(forward!(stopping $pre $mutable $node); forward!(stopping $post $mutable $node);)*
        }
    };
    (shared $hook:ident [$($mutable:ident)?] $node:ty) => {
        fn $hook(&mut self, node: &$($mutable)? $node) -> ControlFlow<()> {
            self.0.$hook(node)
        }
    };
    (stopping $hook:ident [$($mutable:ident)?] $node:ty) => {
        fn $hook(&mut self, node: &$($mutable)? $node) -> ControlFlow<()> {
            self.0.$hook(node).map_break(|stop| self.1 = Some(stop))
        }
    };
}
forward!(Visitor,);
forward!(VisitorMut, mut);

/// Shows `visitor` every node, until it stops.
pub fn walk<V: Visitor>(tree: &impl Visit, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut stopping = Stopping(visitor, None);
    _ = tree.visit(&mut Shared::<dyn Visitor<Break = ()>>(&mut stopping));
    (stopping.1).map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

/// Lets `visitor` change every node, until it stops.
pub fn walk_mut<V: VisitorMut>(tree: &mut impl VisitMut, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut stopping = Stopping(visitor, None);
    _ = tree.visit(&mut Shared::<dyn VisitorMut<Break = ()>>(&mut stopping));
    (stopping.1).map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

struct Expressions<F>(F);

impl<B, F: FnMut(&Expr) -> ControlFlow<B>> Visitor for Expressions<F> {
    type Break = B;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

impl<B, F: FnMut(&mut Expr) -> ControlFlow<B>> VisitorMut for Expressions<F> {
    type Break = B;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

struct Relations<F>(F);

impl<B, F: FnMut(&ObjectName) -> ControlFlow<B>> Visitor for Relations<F> {
    type Break = B;

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<B> {
        self.0(name)
    }
}

/// Each expression, before its parts.
pub fn visit_expressions<B>(
    tree: &impl Visit,
    each: impl FnMut(&Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk(tree, &mut Expressions(each))
}

/// Each expression, after its parts.
pub fn visit_expressions_mut<B>(
    tree: &mut impl VisitMut,
    each: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk_mut(tree, &mut Expressions(each))
}

/// The name of each table that is read.
pub fn visit_relations<B>(
    tree: &impl Visit,
    each: impl FnMut(&ObjectName) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk(tree, &mut Relations(each))
}
