//! Splitting a script into statements, and parsing each.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| upfuse_syntax::testing::parse_script(text));
