//! Splitting a script into statements, and parsing each.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| upfuse_fuzz::sql::parse_script(text));
