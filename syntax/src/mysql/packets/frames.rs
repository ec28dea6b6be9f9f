//! Joins frames into packets. A packet of 16 MiB or more comes in several frames.

use bytes::{Buf, BytesMut};
use mysql_common::constants::MAX_PAYLOAD_LEN;

use super::PacketError;

/// The state of one connection between reads.
#[derive(Default)]
pub struct Frames {
    /// The number of the next frame, in either direction.
    pub sequence: u8,
    packet: Vec<u8>,
    /// The packet's length by the headers so far. Memory is taken only as bytes arrive.
    announced: usize,
    /// What the current frame still lacks, and whether it ends the packet.
    frame: Option<(usize, bool)>,
}

impl Frames {
    /// The length of the unfinished packet, by its headers so far.
    pub fn announced(&self) -> usize {
        self.announced
    }

    /// Takes bytes from `input` until a packet is whole. One of more than `max_bytes` is read to
    /// its end but not kept, since a client hears no error while it is still sending.
    pub fn feed(
        &mut self,
        input: &mut BytesMut,
        max_bytes: usize,
    ) -> Result<Option<Vec<u8>>, PacketError> {
        loop {
            let (remaining, is_last) = match self.frame.take() {
                Some(frame) => frame,
                None if input.len() < 4 => return Ok(None),
                None => {
                    let length = input.get_uint_le(3) as usize;
                    let is_in_order = input.get_u8() == self.sequence;
                    self.sequence = self.sequence.wrapping_add(1);
                    if !is_in_order {
                        return Err(PacketError::OutOfOrder);
                    }
                    self.announced = self.announced.saturating_add(length);
                    (length, length < MAX_PAYLOAD_LEN)
                }
            };
            let count = remaining.min(input.len());
            match self.announced <= max_bytes {
                true => self.packet.extend_from_slice(&input[..count]),
                false => self.packet = Vec::new(),
            }
            input.advance(count);
            if count < remaining {
                self.frame = Some((remaining - count, is_last));
                return Ok(None);
            }
            if is_last {
                return match std::mem::take(&mut self.announced) <= max_bytes {
                    true => Ok(Some(std::mem::take(&mut self.packet))),
                    false => Err(PacketError::TooLarge),
                };
            }
        }
    }
}
