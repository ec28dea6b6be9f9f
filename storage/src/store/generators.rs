//! The AUTO_INCREMENT values that this process has handed out, committed or not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Store;
use crate::format::counter::{Claim, Counter};
use crate::format::paths::TableId;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Generators(Mutex<HashMap<TableId, Generator>>);

pub(crate) struct Generator {
    pub id: u64,
    epoch: u64,
    /// The highest value that was generated or given.
    pub last: u64,
}

impl Store {
    /// Runs `work` on the table's generator, which is at least as far as `counter`.
    pub fn with_generator<T>(
        &self,
        table: TableId,
        counter: Counter,
        work: impl FnOnce(&mut Generator) -> T,
    ) -> T {
        let fresh = || Generator {
            id: self.new_id().short(),
            epoch: counter.epoch,
            last: 0,
        };
        let mut generators = lock(&self.generators.0);
        let generator = generators.entry(table).or_insert_with(fresh);
        if generator.epoch != counter.epoch {
            *generator = fresh();
        }
        generator.last = generator.last.max(counter.last);
        work(generator)
    }
}

/// Notes the AUTO_INCREMENT values that are generated for one write. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Generated(Arc<Mutex<Option<Claim>>>);

impl Generated {
    /// The first value.
    pub fn first(&self) -> Option<u64> {
        self.claim().map(|claim| claim.first)
    }

    /// Forgets the values of a write that was undone.
    pub fn clear(&self) {
        *lock(&self.0) = None;
    }

    pub(crate) fn claim(&self) -> Option<Claim> {
        *lock(&self.0)
    }

    pub(crate) fn add(&self, new: Claim) {
        let mut claim = lock(&self.0);
        *claim = Some(claim.map_or(new, |old| Claim {
            // The values of two generators count as those of a third.
            generator: match old.generator == new.generator {
                true => new.generator,
                false => old.generator.wrapping_add(new.generator),
            },
            first: old.first.min(new.first),
            last: old.last.max(new.last),
        }));
    }
}
