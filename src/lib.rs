//! upfuse
