//! Commits, segments, hints, masks and key indexes, decoded with and without their checksums.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| upfuse_storage::testing::decode_any(bytes));
