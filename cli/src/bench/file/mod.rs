//! The routes with a file at either end.

mod compare;
mod fio;
mod plain_loop;
mod report;
pub mod staging;

pub use compare::FileBench;
pub use report::FileReport;
