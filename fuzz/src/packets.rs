//! Drives the server's packet decoder. The integration tests run this file too, on seeded input.

#[allow(dead_code, unused_imports, reason = "nothing here answers a packet")]
#[path = "../../server/src/mysql/decode/mod.rs"]
mod decode;
#[path = "../../syntax/src/mysql/parameter.rs"]
mod parameter;

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};

use self::decode::{Command, Fault, Frames, Greeting};
use self::parameter::Parameter;

const MAX_PACKET_BYTES: usize = 1024;

/// Must not panic, and must find the same packets however the bytes arrive.
pub fn decode_stream(bytes: &[u8]) {
    let found = packets(bytes, bytes.len().max(1));
    assert_eq!(found, packets(bytes, 3));
    for packet in found.into_iter().flatten() {
        assert!(packet.len() <= MAX_PACKET_BYTES);
        decode_packet(packet.into());
    }
    decode_packet(Bytes::copy_from_slice(bytes));
}

fn packets(bytes: &[u8], bytes_per_read: usize) -> Vec<Result<Vec<u8>, Fault>> {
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
        let Ok(values) = decode::parameters(&parameters, count, &mut types, long_data) else {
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
