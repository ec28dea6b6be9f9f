//! The storage engine through its own interface, without SQL.

mod key_index;
mod model;
mod property;
mod setup;
mod sharing;
mod spill;
mod tables;
mod upkeep;
mod values;
