//! upfuse

#[expect(dead_code, unused_imports)]
mod input;
#[expect(dead_code, unused_imports)]
mod output;
