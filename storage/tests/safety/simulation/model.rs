//! What the database must hold: each statement applied alone, in the order of the commits.
//!
//! The model never decodes a file. It learns only which statement created which commit number.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reading::Query;
use crate::support::Rows;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub tables: BTreeMap<&'static str, Rows>,
    /// Oldest first. VACUUM may have purged some from the front.
    pub dropped: Vec<Rows>,
}

/// Changes a state as a statement does when it runs alone; `None` if it would fail there.
pub type Effect = Arc<dyn Fn(&mut State) -> Option<()> + Send + Sync>;

/// What a statement's caller was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Nothing,
    Done,
    Failed,
}

struct Statement {
    effect: Effect,
    /// All that it reads.
    query: Option<(&'static str, Query)>,
    /// The newest commit when it began.
    base: usize,
    commit: Option<usize>,
    commits: usize,
    told: Reply,
}

pub struct Model {
    /// By commit number.
    pub states: Vec<State>,
    statements: Vec<Statement>,
    /// The newest commit that an acknowledged statement needs.
    acknowledged: usize,
}

pub type Verdict = Result<(), String>;

impl Model {
    pub fn new(states: Vec<State>) -> Self {
        Self {
            acknowledged: states.len() - 1,
            states,
            statements: Vec::new(),
        }
    }

    pub fn head(&self) -> usize {
        self.states.len() - 1
    }

    /// Notes a statement that changes no rows, unless it is then given an effect.
    pub fn begin(&mut self) -> usize {
        self.statements.push(Statement {
            effect: Arc::new(|_| Some(())),
            query: None,
            base: self.head(),
            commit: None,
            commits: 0,
            told: Reply::Nothing,
        });
        self.statements.len() - 1
    }

    pub fn give_effect(&mut self, statement: usize, effect: Effect) {
        self.statements[statement].effect = effect;
    }

    pub fn give_query(&mut self, statement: usize, table: &'static str, query: Query) {
        self.statements[statement].query = Some((table, query));
    }

    /// Whether the answer to the statement's query has changed since it began.
    pub fn has_changed_what_it_read(&self, statement: usize) -> bool {
        let Some((table, query)) = &self.statements[statement].query else {
            return false;
        };
        let answer = |state: &State| state.tables.get(table).map(|rows| query.answer(rows));
        let mut steps = self.states_during(statement).windows(2);
        steps.any(|pair| answer(&pair[0]) != answer(&pair[1]))
    }

    /// Whether it committed although others had changed the table that it read.
    pub fn was_overtaken(&self, statement: usize) -> bool {
        let (Statement { query, base, .. }, before) =
            (&self.statements[statement], self.state_before(statement));
        query
            .as_ref()
            .zip(before)
            .is_some_and(|((table, _), before)| {
                before.tables.get(table) != self.states[*base].tables.get(table)
            })
    }

    /// The states that were current at some time since `statement` began.
    pub fn states_during(&self, statement: usize) -> &[State] {
        &self.states[self.statements[statement].base..]
    }

    pub fn commits_of(&self, statement: usize) -> usize {
        self.statements[statement].commits
    }

    /// The state just before the statement's commit.
    pub fn state_before(&self, statement: usize) -> Option<&State> {
        Some(&self.states[self.statements[statement].commit? - 1])
    }

    /// Whether the statement, run alone, fails in a state that was current while it ran.
    pub fn could_fail(&self, statement: usize) -> bool {
        let effect = &self.statements[statement].effect;
        let mut states = self.states_during(statement).iter();
        states.any(|state| effect(&mut state.clone()).is_none())
    }

    /// A statement's first commit is its own, and any later one is upkeep.
    pub fn created(&mut self, statement: usize, number: usize) -> Verdict {
        if number <= self.head() {
            // A number that VACUUM had freed. No reader may ever see this commit.
            return Ok(());
        }
        if number != self.head() + 1 {
            return Err(format!("commit {number} follows {}", self.head()));
        }
        let mut state = self.states[number - 1].clone();
        let statement = &mut self.statements[statement];
        let is_valid = statement.commit.is_some() || (statement.effect)(&mut state).is_some();
        statement.commit.get_or_insert(number);
        statement.commits += 1;
        self.states.push(state);
        match statement.told {
            _ if !is_valid => Err(format!("commit {number} holds a statement that must fail")),
            Reply::Failed if self.states[number] != self.states[number - 1] => {
                Err(format!("commit {number} holds a statement that had failed"))
            }
            _ => Ok(()),
        }
    }

    pub fn tell(&mut self, statement: usize, told: Reply) -> Verdict {
        self.statements[statement].told = told;
        let Statement {
            effect,
            base,
            commit,
            ..
        } = &self.statements[statement];
        let is_no_change = |number: &usize| {
            let mut state = self.states[*number].clone();
            effect(&mut state).is_some() && state == self.states[*number]
        };
        match (told, *commit) {
            (Reply::Done, Some(commit)) => self.acknowledged = self.acknowledged.max(commit),
            (Reply::Done, None) if !(*base..=self.head()).any(|number| is_no_change(&number)) => {
                return Err("an acknowledged statement has no commit".into());
            }
            (Reply::Failed, Some(commit)) if !is_no_change(&(commit - 1)) => {
                return Err(format!("a failed statement left commit {commit}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// After a loss of power, `survives` says which commit files are there.
    pub fn lose_power(&mut self, survives: impl Fn(usize) -> bool) -> Verdict {
        let newest = (1..=self.head()).rev().find(|&number| survives(number));
        self.states.truncate(newest.unwrap_or(0) + 1);
        match self.head() < self.acknowledged {
            true => Err(format!("acknowledged commit {} is lost", self.acknowledged)),
            false => Ok(()),
        }
    }
}
