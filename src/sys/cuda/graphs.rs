//! Launches kernels as graphs of one node, so that our streams do not slow the process's own graphs.
//!
//! On Hopper, count the plain launches among each stream's last eight. Once the counts of a process add up to 16,
//! each kernel of every graph starts up to 0.4 us later, also while the other streams are idle. That takes about
//! 5% from a model's decoding, and the model's own stream already counts 8. A graph's launch counts for nothing.
//! NVIDIA does not document this; docs/performance.md has the measurements.
//!
//! All graphs are made when their kernel is loaded. Now and then, making one waits for every stream, even a held one,
//! and meanwhile no other thread can launch anything. Changing and launching a graph wait only as a plain launch does.

use super::driver::cu;
use super::grid::{Grid, cluster_of};
use crate::error::Result;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUstream,
};
use parking_lot::Mutex;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

/// The launches of one graph run in turn, so streams share none. Any further stream launches plainly.
const STREAMS_PER_KERNEL: usize = 16;
/// No kernel takes a larger one.
const ARGUMENT_BYTES: usize = 4096;

/// Those of one kernel.
pub struct Graphs {
    function: usize,
    places: Vec<Place>,
}

struct Place {
    /// A node's clusters cannot be changed.
    in_pairs: bool,
    /// The first that has launched it.
    stream: OnceLock<usize>,
    /// Locked during a launch, which waits while its stream's queue is full.
    graph: Mutex<Graph>,
}

/// The driver's handles. One that has not been made is 0.
#[derive(Default)]
struct Graph {
    template: usize,
    node: usize,
    executable: usize,
}

fn node_of(function: usize, grid: Grid, arguments: *mut *mut c_void) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: function as CUfunction,
        gridDimX: grid.ctas,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: grid.threads_per_cta,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: arguments,
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    }
}

impl Graphs {
    /// Makes graphs for each grid, as far as the GPU has room. A launch can change all but a grid's `in_pairs`.
    ///
    /// # Safety
    /// `function` is a kernel of the current context with one argument. Any grid in pairs has clusters.
    pub unsafe fn new(function: usize, grids: &[Grid]) -> Self {
        let mut unused = [0u64; ARGUMENT_BYTES / 8];
        let mut arguments = [unused.as_mut_ptr().cast()];
        let mut places = Vec::new();
        for &grid in grids {
            let node = node_of(function, grid, arguments.as_mut_ptr());
            // SAFETY: the caller vouches for the kernel. No graph runs before `launch` has replaced its argument.
            let make = |_| unsafe { Graph::new(&node, grid.in_pairs) }.ok();
            places.extend((0..STREAMS_PER_KERNEL).map_while(make).map(|graph| Place {
                in_pairs: grid.in_pairs,
                stream: OnceLock::new(),
                graph: Mutex::new(graph),
            }));
        }
        Self { function, places }
    }

    /// False if nothing is queued, as when other streams have all the graphs.
    ///
    /// # Safety
    /// As `Current::launch`, with the module's context current. `grid.in_pairs` says that it has clusters.
    pub unsafe fn launch(&self, stream: CUstream, grid: Grid, arguments: *mut *mut c_void) -> bool {
        let is_ours = |place: &&Place| {
            place.in_pairs == grid.in_pairs
                && *place.stream.get_or_init(|| stream as usize) == stream as usize
        };
        let Some(place) = self.places.iter().find(is_ours) else { return false };
        let graph = place.graph.lock();
        let (executable, node) = (graph.executable as CUgraphExec, graph.node as CUgraphNode);
        let launch = node_of(self.function, grid, arguments);
        // SAFETY: the caller vouches for the launch. The lock keeps other threads from changing the node
        // before it is queued, and a change does not affect the launches that are queued already.
        unsafe {
            cu!(cuGraphExecKernelNodeSetParams_v2(executable, node, &launch)).is_ok()
                && cu!(cuGraphLaunch(executable, stream)).is_ok()
        }
    }

    /// # Safety
    /// The module's context is current, and nothing is launched afterwards.
    pub unsafe fn destroy(&self) {
        for place in &self.places {
            // SAFETY: the caller's contract is this call's.
            unsafe { std::mem::take(&mut *place.graph.lock()).destroy() };
        }
    }
}

impl Graph {
    /// # Safety
    /// As `Graphs::new`.
    unsafe fn new(launch: &CUDA_KERNEL_NODE_PARAMS, in_pairs: bool) -> Result<Self> {
        let (mut template, mut node, mut executable) =
            (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are locals, and the driver copies the launch's arguments during the call.
        let mut make = || unsafe {
            cu!(cuGraphCreate(&mut template, 0))?;
            cu!(cuGraphAddKernelNode_v2(&mut node, template, ptr::null(), 0, launch))?;
            if in_pairs {
                let pairs = cluster_of(2);
                cu!(cuGraphKernelNodeSetAttribute(node, pairs.id, &pairs.value))?;
            }
            cu!(cuGraphInstantiateWithFlags(&mut executable, template, 0))
        };
        let made = make();
        let graph = Self {
            template: template as usize,
            node: node as usize,
            executable: executable as usize,
        };
        match made {
            Ok(()) => Ok(graph),
            Err(error) => {
                // SAFETY: the caller has made the context current.
                unsafe { Self { executable: 0, ..graph }.destroy() };
                Err(error)
            }
        }
    }

    /// # Safety
    /// Its context is current.
    unsafe fn destroy(self) {
        // SAFETY: `new` made these, and nothing else has them. The driver lets queued launches finish.
        unsafe {
            if self.executable != 0 {
                let _ = cu!(cuGraphExecDestroy(self.executable as CUgraphExec));
            }
            if self.template != 0 {
                let _ = cu!(cuGraphDestroy(self.template as CUgraph));
            }
        }
    }
}
