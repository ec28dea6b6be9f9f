//! A mirror that runs in this process.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use upfuse::{Error, ErrorKind};
use upfuse_mirror::{MAX_RANGES, MirrorOptions};
use upfuse_sql::frontend::storage;
use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use crate::error::{Failure, Result, invalid, with_keywords};
use crate::owned::Owned;
use crate::session::Session;
use crate::wait::in_thread;

/// A mirror may run for months, so only its latest notes are kept.
const MAX_NOTES: usize = 1000;

/// The keyword arguments of `Connection.mirror`. `None` is the default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    tables: Option<Vec<String>>,
    exclude: Option<Vec<String>>,
    include: Option<Vec<String>>,
    as_text: Option<Vec<String>>,
    resync: Option<Vec<String>>,
    workers: Option<usize>,
    chunks_per_table: Option<usize>,
    batch_size: Option<u64>,
    batch_age: Option<f64>,
    check_rate: Option<u64>,
    until_caught_up: bool,
}

impl Request {
    fn options(self) -> upfuse::Result<MirrorOptions> {
        let usual = MirrorOptions::default();
        let count = |name: &str, given: Option<usize>, most: usize| match given {
            Some(count) if !(1..=most).contains(&count) => {
                Err(invalid(format!("{name} must be from 1 to {most}")))
            }
            given => Ok(given),
        };
        let batch_age = self.batch_age.map(Duration::try_from_secs_f64).transpose();
        let batch_age = batch_age.map_err(|cause| invalid(format!("batch_age: {cause}")))?;
        Ok(MirrorOptions {
            tables: self.tables,
            excluded: self.exclude,
            included: self.include,
            as_text: self.as_text,
            resync: self.resync.unwrap_or_default(),
            workers: count("workers", self.workers, 256)?.unwrap_or(usual.workers),
            chunks_per_table: count("chunks_per_table", self.chunks_per_table, MAX_RANGES)?,
            batch_size: self.batch_size.unwrap_or(usual.batch_size).max(1),
            batch_age: batch_age.unwrap_or(usual.batch_age),
            check_rate: self.check_rate.unwrap_or(usual.check_rate),
            until_caught_up: self.until_caught_up,
            reword: with_keywords,
            ..usual
        })
    }
}

/// The mirror of one source.
#[pyclass(frozen, module = "upfuse._native")]
pub(crate) struct Mirror {
    mirror: Owned<upfuse_mirror::Mirror>,
    cancel: Cancel,
    notes: Arc<Mutex<VecDeque<String>>>,
}

impl Mirror {
    fn blocking(
        &self,
        py: Python,
        work: impl FnOnce(&mut upfuse_mirror::Mirror) -> upfuse::Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut mirror = self.mirror.take()?;
        let (outcome, mirror) = in_thread(py, &self.cancel, || Ok((work(&mut mirror), mirror)))?;
        self.mirror.put_back(mirror);
        outcome.map_err(|error| Failure::from(error).with_keywords())
    }
}

#[pymethods]
impl Mirror {
    /// Does nothing yet.
    #[new]
    fn new(session: &Session, url: &str, request: Option<Request>) -> Result<Self> {
        let (cancel, notes) = (Cancel::default(), Arc::<Mutex<VecDeque<_>>>::default());
        let options = request.map(Request::options).transpose()?;
        let (mut options, noted) = (options.unwrap_or_default(), notes.clone());
        options.notes = Arc::new(move |note| {
            let mut notes = lock(&noted);
            if notes.len() == MAX_NOTES {
                notes.pop_front();
            }
            notes.push_back(note.to_owned());
        });
        let database = session.database()?;
        let mirror = upfuse_mirror::Mirror::new(storage(&database), url, options, cancel.clone());
        Ok(Self {
            mirror: Owned::new("mirror", mirror.map_err(with_keywords)?),
            cancel,
            notes,
        })
    }

    fn start(&self, py: Python, session: &Session) -> Result<()> {
        self.blocking(py, upfuse_mirror::Mirror::start)?;
        storage(&session.database()?).start_upkeep();
        Ok(())
    }

    fn detach(&self, py: Python, source_is_gone: bool) -> Result<()> {
        self.blocking(py, move |mirror| mirror.detach(source_is_gone))
    }

    fn name(&self) -> Result<String> {
        Ok(self.mirror.with(|mirror| mirror.name().to_owned())?)
    }

    /// As JSON.
    fn status(&self) -> Result<String> {
        let json = serde_json::to_string(&self.mirror.with(|mirror| mirror.status())?);
        Ok(json.map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))?)
    }

    fn notes(&self) -> Result<Vec<String>> {
        Ok(self
            .mirror
            .with(|_| lock(&self.notes).iter().cloned().collect())?)
    }

    /// Whether it has ended. The first call to say so raises its failure, if it had one.
    fn poll(&self) -> Result<bool> {
        let ended = self.mirror.with(|it| it.has_ended().then(|| it.wait()))?;
        match ended {
            Some(Err(error)) if error.kind() != ErrorKind::Cancelled => {
                Err(with_keywords(error).into())
            }
            ended => Ok(ended.is_some()),
        }
    }

    fn cancel(&self) {
        self.cancel.cancel();
    }

    fn close(&self) {
        self.mirror.close();
    }
}
