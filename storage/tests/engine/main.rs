//! The storage engine through its own interface, without SQL.

#[cfg(feature = "arrow2")]
mod chunks;
mod group_commit;
mod independent_reader;
mod key_index;
mod model;
mod partial;
mod prepared;
mod property;
mod setup;
mod spill;
mod tables;
mod tombstones;
mod upkeep;
mod values;
