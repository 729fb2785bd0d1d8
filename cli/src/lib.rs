//! The parsers of the files that the `kvlift` command reads. They are a library so that `fuzz/` can
//! run them; the rest of the command starts at `main.rs`.

pub mod hugging_face;
mod input;
pub mod shape;
pub mod trace;
