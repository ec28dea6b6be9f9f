//! Which errors a statement may end in, and what must hold once all have ended.

use std::collections::BTreeSet;

use upfuse_storage::{Cancel, Error, ErrorKind, Result};

use super::model::Reply;
use super::workload::{Kind, Statement, TABLES};
use super::world::{DEFAULT_RETENTION_US, SKEW_US, World};

/// What the world looked like to a statement.
pub struct Circumstances {
    pub kind: Kind,
    pub process: usize,
    pub statement: usize,
    pub started_us: i64,
}

impl Circumstances {
    /// Whether a VACUUM elsewhere may have given up a state that was current at the start.
    fn outlived_retention(&self, world: &World) -> bool {
        let others = (0..).zip(&world.processes);
        let mut others = others.filter(|(other, _)| *other != self.process);
        others.any(|(_, other)| other.expired_until_us + 2 * SKEW_US >= self.started_us)
    }

    fn excuses(&self, world: &World, error: &Error) -> bool {
        let process = &world.processes[self.process];
        let outlived = self.outlived_retention(world);
        let took_a_day = world.now_us - self.started_us >= DEFAULT_RETENTION_US - 2 * SKEW_US;
        let needs_past = matches!(self.kind, Kind::Flashback | Kind::ReadPast | Kind::Undrop);
        let is_reader = matches!(self.kind, Kind::Read | Kind::ReadPast);
        let states = world.model.states_during(self.statement);
        match error.kind() {
            ErrorKind::Io => process.met_fault || (is_unclear(error) && (outlived || took_a_day)),
            ErrorKind::Expired => outlived || took_a_day || needs_past,
            ErrorKind::NotFound if needs_past => true,
            ErrorKind::NotFound if self.kind == Kind::Vacuum => {
                states.iter().any(|state| state.tables.len() < TABLES.len())
            }
            ErrorKind::NotFound | ErrorKind::AlreadyExists | ErrorKind::DuplicateKey => {
                world.model.could_fail(self.statement)
            }
            ErrorKind::Conflict if is_reader || states.len() == 1 => outlived,
            // Upkeep changes no rows, and so fails no writer.
            ErrorKind::Conflict => match self.kind {
                _ if world.last_redefined_us >= self.started_us => true,
                Kind::Replace | Kind::Insert | Kind::ReadAcrossVacuum | Kind::Vacuum => false,
                Kind::Increment => outlived || states.windows(2).any(|pair| pair[0] != pair[1]),
                Kind::Summarize | Kind::Update | Kind::Move => {
                    outlived || world.model.has_changed_what_it_read(self.statement)
                }
                // A failure while redoing a part makes the whole run again.
                Kind::UpdateMany => {
                    outlived
                        || process.met_fault
                        || world.model.has_changed_what_it_read(self.statement)
                }
                Kind::Compact | Kind::Recluster => outlived,
                _ => true,
            },
            _ => false,
        }
    }

    pub fn conclude(&self, world: &mut World, result: &Result<()>) {
        let is_killed = world.processes[self.process].is_killed;
        let told = match result {
            _ if is_killed => Reply::Nothing,
            Ok(()) => Reply::Done,
            Err(error) if is_unclear(error) => Reply::Nothing,
            Err(_) => Reply::Failed,
        };
        world.note(match result.as_ref().map_err(Error::kind) {
            _ if is_killed => "statement cut off",
            Ok(()) => "statement done",
            Err(_) if told == Reply::Nothing => "outcome unclear",
            Err(ErrorKind::Conflict) => "conflict",
            Err(ErrorKind::Expired) => "snapshot expired",
            Err(_) => "statement failed",
        });
        if told == Reply::Done
            && self.kind != Kind::UpdateMany
            && world.model.was_overtaken(self.statement)
        {
            world.note("committed over changes to other rows");
        }
        if let (Err(error), false) = (result, is_killed)
            && !self.excuses(world, error)
        {
            world.judge(Err(format!("{:?} failed: {error}", self.kind)));
        }
        let verdict = world.model.tell(self.statement, told);
        world.judge(verdict);
    }
}

fn is_unclear(error: &Error) -> bool {
    error.to_string().contains("may or may not")
}

/// A reader's own process never takes its snapshot away.
pub fn read_across_vacuum(statement: &Statement<'_>, read: Result<()>) {
    let mut world = statement.host.world();
    let process = statement.host.process;
    let reader = Circumstances {
        kind: Kind::Read,
        process,
        statement: statement.number,
        started_us: world.processes[process].started_us,
    };
    if let Err(error) = read
        && !world.processes[process].is_killed
        && !reader.excuses(&world, &error)
    {
        world.judge(Err(format!("a reader in the process of VACUUM: {error}")));
    }
}

/// The newest state and some history read right, and VACUUM then leaves only what is needed.
pub fn audit(statement: &mut Statement<'_>) -> Result<()> {
    let transaction = statement.database.begin()?;
    statement.read(&transaction)?;
    let exists = |table: &&str| transaction.entry(&(*table).into()).is_some();
    let tables: Vec<_> = TABLES.into_iter().filter(exists).collect();
    for table in &tables {
        let history = transaction.history(&(*table).into())?;
        if history.len() > 1 {
            let past = statement.random.usize(1..history.len());
            statement.read_at_its_commit(&history[past])?;
        }
    }
    drop(transaction);

    statement.host.world().now_us += 2 * DEFAULT_RETENTION_US;
    statement.vacuum_retaining(None, 0)?;
    let (transaction, mut needed) = (statement.database.begin()?, BTreeSet::new());
    for table in tables {
        let state = transaction.table(&table.into())?;
        needed.extend(state.blocks()?.into_iter().map(|block| block.name));
        if let Some(fault) = state.check(&Cancel::default())?.iter().find(|one| !one.ok) {
            return Err(Error::new(ErrorKind::Damaged, &fault.detail));
        }
    }
    let mut world = statement.host.world();
    let is_garbage = |path: &&String| {
        path.ends_with(".tmp") || path.ends_with("parquet") && !needed.contains(*path)
    };
    let garbage = world.disk.files().find(is_garbage).cloned();
    if let Some(garbage) = garbage {
        world.judge(Err(format!("VACUUM left {garbage}")));
    }
    Ok(())
}
