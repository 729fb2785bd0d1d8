//! Kernels: loading PTX and launching from it.

use super::api::api;
use super::device::{Current, Device};
use super::driver::{check, cu};
use super::graphs::Graphs;
use super::grid::{Grid, cluster_of};
use super::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{
    CUfunction, CUlaunchAttribute, CUlaunchConfig, CUmodule, CUresult, CUstream,
};
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

pub struct Module {
    device: Arc<Device>,
    handle: usize,
    /// Those of each kernel that was asked for.
    graphs: Vec<Arc<Graphs>>,
}

/// Valid while its `Module` lives.
pub struct Kernel {
    function: usize,
    graphs: Arc<Graphs>,
}

impl Module {
    pub fn load(device: &Arc<Device>, ptx: &str) -> Result<Self> {
        let ptx = [ptx, "\0"].concat();
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the context is current, and `ptx` ends in a NUL.
        unsafe { cu!(cuModuleLoadData(&mut handle, ptx.as_ptr().cast())) }?;
        Ok(Self { device: device.clone(), handle: handle as usize, graphs: Vec::new() })
    }

    /// Finds a kernel. Under lazy loading this is also what puts its code on the GPU.
    ///
    /// `grids` has one example of its launches, or two if only some are in pairs.
    pub fn kernel(&mut self, name: &CStr, grids: &[Grid]) -> Result<Kernel> {
        let _current = self.device.enter()?;
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded in the current context, and `name` ends in a NUL.
        unsafe { cu!(cuModuleGetFunction(&mut function, self.handle as CUmodule, name.as_ptr())) }?;
        // Only Hopper and later need graphs, and clusters came with Hopper.
        let grids = if self.device.has_clusters { grids } else { &[] };
        // SAFETY: each of our kernels takes one argument, and this one has just been found in the current context.
        let graphs = Arc::new(unsafe { Graphs::new(function as usize, grids) });
        self.graphs.push(graphs.clone());
        Ok(Kernel { function: function as usize, graphs })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let (handle, graphs) = (self.handle, std::mem::take(&mut self.graphs));
        // SAFETY: `load` loaded it, and launched work holds the module until it has ended. `dispose`
        // makes the context current.
        self.device.dispose(move || unsafe {
            graphs.iter().for_each(|graphs| graphs.destroy());
            cu!(cuModuleUnload(handle as CUmodule))
        });
    }
}

impl Current<'_> {
    /// # Safety
    /// `kernel` takes one argument, laid out as `T` or its start. Its module, and all memory that it
    /// reaches, stay valid until it has run.
    pub unsafe fn launch<T>(
        &self,
        stream: Stream,
        kernel: &Kernel,
        grid: Grid,
        argument: &T,
    ) -> Result<()> {
        let mut arguments = [ptr::from_ref(argument) as *mut c_void];
        let function = kernel.function as CUfunction;
        let has_clusters = self.device.has_clusters;
        let grid =
            Grid { in_pairs: grid.in_pairs && grid.ctas.is_multiple_of(2) && has_clusters, ..grid };
        let takes_graphs = stream.takes_graphs;
        let stream = stream.enter()?;
        if takes_graphs
            // SAFETY: the context is current, and the caller vouches for the rest.
            && unsafe { kernel.graphs.launch(stream.raw(), grid, arguments.as_mut_ptr()) }
        {
            return Ok(());
        }
        if grid.in_pairs {
            let mut pairs = cluster_of(2);
            let config = config_of(grid, stream.raw(), &mut pairs);
            // SAFETY: the driver copies the argument during the call; the caller vouches for the rest.
            let status = unsafe {
                (api().cuLaunchKernelEx)(&config, function, arguments.as_mut_ptr(), ptr::null_mut())
            };
            // A share of the GPU may have no two SMs together.
            if status != CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE {
                return check("cuLaunchKernelEx", status);
            }
        }
        // SAFETY: the driver copies the argument during the call; the caller vouches for the rest.
        unsafe {
            cu!(cuLaunchKernel(
                function,
                grid.ctas,
                1,
                1,
                grid.threads_per_cta,
                1,
                1,
                0,
                stream.raw(),
                arguments.as_mut_ptr(),
                ptr::null_mut()
            ))
        }
    }
}

fn config_of(grid: Grid, stream: CUstream, attribute: &mut CUlaunchAttribute) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: grid.ctas,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: grid.threads_per_cta,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream,
        attrs: attribute,
        numAttrs: 1,
    }
}
