//! The packets that start and end an answer.

use arrow::datatypes::Fields;
use bytes::BufMut;
use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::io::BufMutExt;

use super::columns;
use super::connection::Connection;

const OK: u8 = 0x00;
const END: u8 = 0xfe;

impl Connection {
    pub(super) fn send_ok(&mut self, affected_rows: u64) {
        self.send_summary(OK, affected_rows, 0, 0);
    }

    /// The answer to a statement that gave no rows.
    pub(super) fn send_done(&mut self) {
        let status = &self.status;
        self.send_summary(OK, status.affected_rows, status.insert_id, status.warnings);
    }

    /// Ends rows, or a list of fields.
    pub(super) fn send_end(&mut self) {
        match self.wants_eof_packets() {
            true => self.send_eof(),
            false => self.send_summary(END, 0, 0, self.status.warnings),
        }
    }

    pub(super) fn send_columns(&mut self, fields: &Fields) {
        for field in fields {
            self.transport
                .send(|packet| columns::describe(field, packet));
        }
        if self.wants_eof_packets() && !fields.is_empty() {
            self.send_eof();
        }
    }

    fn wants_eof_packets(&self) -> bool {
        !self
            .capabilities
            .contains(CapabilityFlags::CLIENT_DEPRECATE_EOF)
    }

    fn send_summary(&mut self, header: u8, affected_rows: u64, insert_id: u64, warnings: u16) {
        let flags = self.status_flags();
        self.transport.send(|packet| {
            packet.put_u8(header);
            packet.put_lenenc_int(affected_rows);
            packet.put_lenenc_int(insert_id);
            packet.put_u16_le(flags.bits());
            packet.put_u16_le(warnings);
        });
    }

    fn send_eof(&mut self) {
        let (flags, warnings) = (self.status_flags(), self.status.warnings);
        self.transport.send(|packet| {
            packet.put_u8(END);
            packet.put_u16_le(warnings);
            packet.put_u16_le(flags.bits());
        });
    }

    fn status_flags(&self) -> StatusFlags {
        let status = &self.status;
        let mut flags = StatusFlags::empty();
        flags.set(StatusFlags::SERVER_STATUS_IN_TRANS, status.in_transaction);
        flags.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, status.autocommit);
        flags.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, self.has_more);
        // Drivers escape strings by this flag.
        flags.set(
            StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES,
            status.quoting.no_backslash_escapes,
        );
        flags
    }
}
