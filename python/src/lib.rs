//! The native module of the Python package. What users see is in `python/upfuse/`.
//!
//! Two rules keep it from hanging. No thread waits for the engine while it holds the GIL (`wait`),
//! and a process never touches what its parent made before a fork (`owned`).

mod error;
mod foreign;
mod from_python;
mod mirror;
mod owned;
mod rows;
mod session;
mod to_python;
mod upsert;
mod wait;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::io::Write;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        from_python::batch,
        mirror::Mirror,
        rows::{Reader, Rows},
        session::{Session, StreamBatch},
        upsert::{Frames, describe_prepared},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        upfuse::cli::hide_handled_panics();
        module.add("GAPS_KEY", upfuse_formats::input::Frames::GAPS_KEY)?;
        module.add("INPUT_OPTIONS", upfuse_formats::input::InputOptions::NAMES)
    }

    /// Runs the `upfuse` command, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python, words: Vec<OsString>) -> u8 {
        /// That of a Rust program that panics.
        const PANICKED: u8 = 101;
        py.detach(|| {
            let status = std::panic::catch_unwind(|| upfuse::cli::main(words));
            // Only a Rust program does this as it ends.
            _ = std::io::stdout().flush();
            status.unwrap_or(PANICKED)
        })
    }
}
