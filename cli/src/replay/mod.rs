//! `kvlift replay`: a serving trace through a tiered cache, with every loaded block checked.

mod arguments;
mod cache;
mod disk;
mod host_block;
mod prefill;
mod report;
mod run;
mod scale;
mod tiers;

pub use arguments::Arguments;
pub use run::run;
