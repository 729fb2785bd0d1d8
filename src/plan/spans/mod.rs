//! Copies that are given by their addresses. A call may have tens of thousands, and no byte moves
//! until all are checked, so each pass over them is a few instructions a span.

mod clash;
mod lists;
mod locate;

pub use lists::{Span, Spans};
pub use locate::Located;
