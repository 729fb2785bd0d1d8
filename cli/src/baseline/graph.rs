//! A CUDA graph of the work that some calls put on a stream.

use super::cuda::cu;
use super::driver::Stream;
use anyhow::Result;
use cudarc::driver::sys::CUgraphExec;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use std::ptr;

pub struct Graph(CUgraphExec);

impl Graph {
    /// Captures what `enqueue` puts on the stream that it is given, and runs none of it. A `Driver` is
    /// open on this thread, and outlives the graph.
    pub fn capture(enqueue: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        Self::capture_on(&Stream::new()?, enqueue)
    }

    /// As `capture`, on a stream that nothing else uses meanwhile.
    pub fn capture_on(
        stream: &Stream,
        enqueue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Self> {
        // SAFETY: the stream is live.
        unsafe { cu!(cuStreamBeginCapture_v2(stream.0, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) }?;
        let queued = enqueue(stream);
        let mut graph = ptr::null_mut();
        let mut executable = ptr::null_mut();
        // SAFETY: the outputs are locals, and an executable graph does not need the one it was made of.
        unsafe {
            let ended = cu!(cuStreamEndCapture(stream.0, &mut graph));
            let made = queued
                .and(ended)
                .and_then(|()| cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                let _ = cu!(cuGraphDestroy(graph));
            }
            made.map(|()| Self(executable))
        }
    }

    /// # Safety
    /// The contracts of the captured calls hold until the stream is synchronised.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live, and the caller vouches for the work.
        unsafe { cu!(cuGraphLaunch(self.0, stream.0)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this undoes `capture`; the driver lets a launch in flight end.
        let _ = unsafe { cu!(cuGraphExecDestroy(self.0)) };
    }
}
