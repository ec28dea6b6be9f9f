//! The prepared statements of one connection, and the memory that they may hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use upfuse_syntax::mysql::Parameter;
use upfuse_syntax::mysql::packets::{self, PacketError, ParameterType};

use super::errors::{ErrorPacket, PACKET_TOO_LARGE, TOO_MANY_STATEMENTS, UNKNOWN_STATEMENT};

/// MySQL's default, within which drivers size their caches.
const MAX_STATEMENTS: usize = 16_382;
/// What a connection may hold however much the others do.
const OWN_BYTES: usize = 1 << 20;
/// Counted for each statement and each piece of long data, besides its bytes.
const OVERHEAD_BYTES: usize = 256;

pub(super) struct PreparedStatements {
    statements: HashMap<u32, PreparedStatement>,
    last_id: u32,
    /// Bytes for this connection alone, and then those of all connections.
    budgets: [Arc<Semaphore>; 2],
    max_packet_bytes: usize,
}

struct PreparedStatement {
    text: Bytes,
    parameter_count: u16,
    types: Vec<ParameterType>,
    /// Long data gets no answer, so its failure waits here for the execution.
    long_data: Result<LongData, ErrorPacket>,
    _memory: OwnedSemaphorePermit,
}

#[derive(Default)]
struct LongData {
    values: BTreeMap<u16, Vec<u8>>,
    bytes: usize,
    memory: Vec<OwnedSemaphorePermit>,
}

impl PreparedStatements {
    pub(super) fn new(shared_budget: Arc<Semaphore>, max_packet_bytes: usize) -> Self {
        Self {
            statements: HashMap::new(),
            last_id: 0,
            budgets: [Arc::new(Semaphore::new(OWN_BYTES)), shared_budget],
            max_packet_bytes,
        }
    }

    fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes + OVERHEAD_BYTES).ok()?;
        let mut budgets = self.budgets.iter();
        budgets.find_map(|budget| budget.clone().try_acquire_many_owned(bytes).ok())
    }

    pub(super) fn add(&mut self, text: &[u8], parameter_count: u16) -> Result<u32, ErrorPacket> {
        let bytes = text.len() + usize::from(parameter_count) * size_of::<ParameterType>();
        let memory = self.reserve(bytes);
        let Some(memory) = memory.filter(|_| self.statements.len() < MAX_STATEMENTS) else {
            let message = "the prepared statements are too many or too large; close some";
            return Err(TOO_MANY_STATEMENTS.with_message(message));
        };
        while self.last_id == 0 || self.statements.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let id = self.last_id;
        self.last_id = id.wrapping_add(1);
        let prepared = PreparedStatement {
            text: Bytes::copy_from_slice(text),
            parameter_count,
            types: Vec::new(),
            long_data: Ok(LongData::default()),
            _memory: memory,
        };
        self.statements.insert(id, prepared);
        Ok(id)
    }

    pub(super) fn append(&mut self, id: u32, position: u16, data: &[u8]) {
        let memory = self.reserve(data.len());
        let Some(statement) = self.statements.get_mut(&id) else {
            return;
        };
        let Ok(long_data) = &mut statement.long_data else {
            return;
        };
        long_data.bytes += data.len();
        let error = match memory {
            _ if position >= statement.parameter_count => PacketError::Malformed.into(),
            _ if long_data.bytes > self.max_packet_bytes => PacketError::TooLarge.into(),
            None => PACKET_TOO_LARGE
                .with_message("the server holds too many long parameters at the moment; try again"),
            Some(memory) => {
                long_data.memory.push(memory);
                let value = long_data.values.entry(position).or_default();
                return value.extend_from_slice(data);
            }
        };
        statement.long_data = Err(error);
    }

    /// The text and the values to run it with.
    pub(super) fn bind(
        &mut self,
        id: u32,
        packet: &[u8],
    ) -> Result<(Bytes, Vec<Parameter>), ErrorPacket> {
        let statement = self.get(id)?;
        let long_data = std::mem::replace(&mut statement.long_data, Ok(LongData::default()))?;
        let count = statement.parameter_count.into();
        let values = packets::parameters(packet, count, &mut statement.types, long_data.values)?;
        Ok((statement.text.clone(), values))
    }

    pub(super) fn reset(&mut self, id: u32) -> Result<(), ErrorPacket> {
        self.get(id)?.long_data = Ok(LongData::default());
        Ok(())
    }

    pub(super) fn close(&mut self, id: u32) {
        self.statements.remove(&id);
    }

    pub(super) fn close_all(&mut self) {
        self.statements.clear();
    }

    fn get(&mut self, id: u32) -> Result<&mut PreparedStatement, ErrorPacket> {
        let unknown =
            || UNKNOWN_STATEMENT.with_message(format!("there is no prepared statement {id}"));
        self.statements.get_mut(&id).ok_or_else(unknown)
    }
}
