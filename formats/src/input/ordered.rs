//! Decodes the parts of an input on several threads and yields their batches in input order.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow::array::RecordBatch;
use upfuse_storage::{Error, ErrorKind, Result};

use super::Input;

/// With `QUEUED_BATCHES` and the size of a batch, this bounds the memory that reading takes.
const MAX_READERS: usize = 6;
const QUEUED_BATCHES: usize = 2;

/// `None` ends a part.
type Message = Option<Result<RecordBatch>>;

/// Reader `k` of `n` decodes parts `k`, `k + n`, …, so taking turns restores the order.
/// Dropping this closes the queues, which ends the readers.
pub(super) struct OrderedBatches {
    input: Arc<Input>,
    projection: Option<Arc<[usize]>>,
    queues: Vec<Receiver<Message>>,
    part: usize,
}

impl OrderedBatches {
    pub fn new(input: Arc<Input>, projection: Option<&[usize]>) -> Self {
        Self {
            input,
            projection: projection.map(Arc::from),
            queues: Vec::new(),
            part: 0,
        }
    }

    fn start_readers(&mut self) -> Result<()> {
        let readers = rayon::current_num_threads()
            .min(MAX_READERS)
            .min(self.input.parts());
        for first in 0..readers {
            let (sender, queue) = sync_channel(QUEUED_BATCHES);
            let (input, projection) = (Arc::clone(&self.input), self.projection.clone());
            std::thread::Builder::new()
                .name("upfuse-input".into())
                .spawn(move || {
                    (first..input.parts())
                        .step_by(readers)
                        .try_for_each(|part| {
                            send_part(&input, part, projection.as_deref(), &sender)
                        })
                })
                .map_err(|error| {
                    Error::new(
                        ErrorKind::Io,
                        format!("cannot start a thread to read files: {error}"),
                    )
                })?;
            self.queues.push(queue);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.part < self.input.parts() {
            if self.queues.is_empty() {
                self.start_readers()?;
            }
            match self.queues[self.part % self.queues.len()].recv() {
                Ok(Some(batch)) => return batch.map(Some),
                Ok(None) => self.part += 1,
                Err(_) => {
                    return Err(Error::new(
                        ErrorKind::Internal,
                        "a thread that reads files stopped early",
                    ));
                }
            }
        }
        Ok(None)
    }
}

/// Returns `None` once the receiver is gone.
fn send_part(
    input: &Input,
    part: usize,
    projection: Option<&[usize]>,
    sender: &SyncSender<Message>,
) -> Option<()> {
    match input.read(part, projection) {
        Ok(mut batches) => batches.try_for_each(|batch| sender.send(Some(batch)).ok())?,
        Err(error) => sender.send(Some(Err(error))).ok()?,
    }
    sender.send(None).ok()
}

impl Iterator for OrderedBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_batch();
        if next.is_err() {
            self.part = self.input.parts();
            self.queues.clear();
        }
        next.transpose()
    }
}
