//! Checks that must hold for any input, behind the feature `testing`. The fuzzer calls them, and so
//! do the unit tests, on seeded input.

mod packets;
mod script;

pub use self::packets::decode_stream;
pub use self::script::parse_script;
