//! What a client sends to the server, as frames, greetings, commands and parameters.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| upfuse_syntax::testing::decode_stream(bytes));
