//! The file formats of upfuse: [`input`] reads them as batches of rows, [`output`] writes them.
//! [`infile`] reads the files of LOAD DATA.

pub mod infile;
pub mod input;
pub mod output;
