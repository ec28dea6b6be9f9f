//! The native module of the Python package.

#[pyo3::pymodule]
mod _native {}
