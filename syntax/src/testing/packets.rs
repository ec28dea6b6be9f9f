//! Drives the packet decoder.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};

use crate::mysql::Parameter;
use crate::mysql::packets::{self, Command, Frames, Greeting, PacketError};

const MAX_PACKET_BYTES: usize = 1024;

/// Must not panic, and must find the same packets however the bytes arrive.
pub fn decode_stream(bytes: &[u8]) {
    let found = split(bytes, bytes.len().max(1));
    assert_eq!(found, split(bytes, 3));
    for packet in found.into_iter().flatten() {
        assert!(packet.len() <= MAX_PACKET_BYTES);
        decode_packet(packet.into());
    }
    decode_packet(Bytes::copy_from_slice(bytes));
}

fn split(bytes: &[u8], bytes_per_read: usize) -> Vec<Result<Vec<u8>, PacketError>> {
    let (mut frames, mut input, mut found) = (Frames::default(), BytesMut::new(), Vec::new());
    for read in bytes.chunks(bytes_per_read) {
        input.extend_from_slice(read);
        while let Some(packet) = frames.feed(&mut input, MAX_PACKET_BYTES).transpose() {
            frames.sequence = 0;
            found.push(packet);
            if found.last().is_some_and(Result::is_err) {
                return found;
            }
        }
    }
    found
}

fn decode_packet(packet: Bytes) {
    let _ = Greeting::decode(&packet);
    let Ok(Command::Execute {
        statement,
        parameters,
    }) = Command::decode(&packet)
    else {
        return;
    };
    // The statement's number stands in for its count of parameters.
    let (count, mut types) = (statement as usize % 16, Vec::new());
    for long_data in [BTreeMap::new(), BTreeMap::from([(1, b"long".to_vec())])] {
        let Ok(values) = packets::parameters(&parameters, count, &mut types, long_data) else {
            continue;
        };
        assert_eq!(values.len(), count);
        // A number becomes a token as it is, so it must be nothing else.
        for value in values {
            if let Parameter::Number(digits) = value {
                assert!(digits.parse::<f64>().is_ok(), "{digits}");
                assert!(digits.bytes().all(|byte| b"0123456789-.e".contains(&byte)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use upfuse_storage::testing::seeds;

    use super::decode_stream;

    /// Bytes that lean towards what commands, types and lengths look like.
    fn likely_bytes(random: &mut fastrand::Rng, count: usize) -> Vec<u8> {
        const COMMON: &[u8] = &[
            0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 10, 11, 12, 0xf6, 0xfc, 0xfd, 0xfe,
        ];
        let byte = |_| match random.u8(..4) {
            0 => random.u8(..),
            _ => *random.choice(COMMON).unwrap(),
        };
        (0..count).map(byte).collect()
    }

    #[test]
    fn the_decoder_survives_random_packets() {
        for seed in seeds(0..1) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..40_000 {
                let start: &[u8] = match random.u8(..4) {
                    0 => &[],
                    1 => &[0x11],
                    2 => &[0x08, 0x8a, 0x28, 0],
                    _ => &[0x17, random.u8(1..4), 0, 0, 0, 0, 1, 0, 0, 0, 0, 1],
                };
                let count = random.usize(..60);
                let packet = [start, &likely_bytes(&mut random, count)].concat();
                decode_stream(&[&(packet.len() as u32).to_le_bytes(), &packet[..]].concat());
                decode_stream(&packet);
            }
        }
    }
}
