//! Tests that nothing is lost: crashes, racing writers, damaged files, VACUUM and S3.

mod background;
mod backup;
mod damage;
mod delta;
mod erasure;
mod expiry;
mod fixture;
mod growth;
mod overlays;
mod races;
#[cfg(feature = "s3")]
mod s3;
mod simulation;
mod streams;
mod support;
mod together;
mod vacuum;
