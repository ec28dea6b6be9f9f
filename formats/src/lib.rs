//! The file formats of upfuse: [`input`] reads them as batches of rows, [`output`] writes them.

pub mod input;
pub mod output;
