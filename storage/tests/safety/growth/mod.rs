//! Cost stays in step with the job. These tests count bytes, files and requests, at two sizes.

mod bucket;
mod commits;
mod hint;
mod loaded_files;
mod scans;
mod tables;
mod transactions;
