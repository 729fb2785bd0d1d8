//! Prepared transfers.

use super::blocks::Blocks;
use super::call::{check, handle, output};
use crate::ends::Ends;
use anyhow::Result;
use kvlift::ffi::*;
use std::ptr::{self, null, null_mut};

handle!(Prepared, kvlift_prepared, kvlift_prepared_release);

/// The addresses of two lists of `count` ids of 32 bits, on the host or on the GPU.
#[derive(Clone, Copy)]
pub struct IdLists {
    pub addresses: Ends<u64>,
    pub count: usize,
}

impl IdLists {
    pub fn on_host(ids: Ends<&[u32]>) -> Self {
        assert_eq!(ids.src.len(), ids.dst.len(), "the ids are pairs");
        Self { addresses: ids.map(|ids| ids.as_ptr() as u64), count: ids.src.len() }
    }
}

impl Prepared {
    /// The selections' ids are left out.
    pub fn new(blocks: Ends<Blocks>, preferences: &kvlift_preferences) -> Result<Self> {
        let Ends { src, dst } = blocks.map(|end| kvlift_blocks { ids: null(), count: 0, ..end.0 });
        let options = kvlift_prepare_options { preferences, ..Default::default() };
        // SAFETY: every pointer is NULL or comes from a borrow.
        output(null_mut(), |out| unsafe { kvlift_transfer_prepare(&src, &dst, &options, out) })
            .map(Self)
    }

    /// It asks for no request.
    ///
    /// # Safety
    /// `stream` is live, and so are the ids: those on the GPU until the launch has run. Until then the
    /// blocks are left alone. If a graph captures the launch, this outlives the graph's last run.
    pub unsafe fn launch(
        &self,
        ids: IdLists,
        layers: Option<&kvlift_range>,
        stream: kvlift_stream,
    ) -> Result<()> {
        let launch = kvlift_launch {
            src_ids: ids.addresses.src as _,
            dst_ids: ids.addresses.dst as _,
            count: ids.count,
            layers: layers.map_or(null(), ptr::from_ref),
            stream,
            ..Default::default()
        };
        // SAFETY: the handle is live, the range is borrowed, and the caller vouches for the rest.
        check(unsafe { kvlift_prepared_launch(self.0, &launch, null_mut()) })
    }
}
