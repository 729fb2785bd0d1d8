//! What the caller wants of an operation's digests.

use crate::checksum::Digest;
use crate::layout::Selection;
use crate::plan::{DigestScope, End};

pub type DigestReceiver = Box<dyn FnOnce(&[Digest]) + Send>;

#[derive(Default)]
pub struct Verification {
    /// The end whose ids the digests and the bad blocks go by.
    pub end: End,
    pub scope: DigestScope,
    pub expected: Option<Vec<Digest>>,
    /// Gets the digests just before the request ends.
    pub receiver: Option<DigestReceiver>,
    /// They are wanted in the request's outcome.
    pub keep: bool,
    /// A message names a block's copy too.
    pub in_batch: bool,
}

impl Verification {
    /// `None` if no digest is needed.
    pub fn needed_scope(&self) -> Option<DigestScope> {
        (self.expected.is_some() || self.receiver.is_some() || self.keep).then_some(self.scope)
    }

    pub(super) fn digests_per_block(&self, listed: &Selection) -> usize {
        self.needed_scope().map_or(0, |scope| scope.digests_per_block(listed))
    }
}
