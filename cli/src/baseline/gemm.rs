//! A model's load on the GPU: cuBLAS multiplying random BF16 matrices, on a stream of its own.

use super::cuda::{cu, symbol};
use super::driver::{DeviceBytes, Driver, Stream};
use super::graph::Graph;
use anyhow::{Result, bail, ensure};
use cudarc::driver::sys::{CUcontext, CUevent, CUevent_flags};
use libloading::Library;
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

/// The side of a weight matrix.
const SIDE: i32 = 8192;
const MATRIX_BYTES: u64 = 2 * (SIDE as u64).pow(2);
/// The weight matrices. They take turns, so that none stays in the GPU's cache.
const WEIGHTS: u64 = 4;
const GRAPH_PRODUCTS: u64 = 128;
/// cuBLAS's names for these.
const OP_N: i32 = 0;
const OP_T: i32 = 1;
const CUDA_R_16BF: i32 = 14;
const COMPUTE_32F: i32 = 68;
const DEFAULT_ALGORITHM: i32 = -1;

type Handle = *mut c_void;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, i32, i32, i32, i32, i32, &f32, u64, i32, i32, u64, i32, i32, &f32, u64, i32, i32, i32, i32,
) -> i32;

pub struct Blas(&'static Library);

impl Blas {
    /// It stays loaded.
    pub fn load() -> Result<Self> {
        let names = ["libcublas.so.13", "libcublas.so.12"];
        for name in names {
            // SAFETY: cuBLAS is made to be loaded at run time.
            if let Ok(library) = unsafe { Library::new(name) } {
                return Ok(Self(Box::leak(Box::new(library))));
            }
        }
        bail!("the loader finds neither {} nor {}", names[0], names[1])
    }
}

pub struct Gemms {
    context: CUcontext,
    stream: Stream,
    handle: Handle,
    gemm: GemmEx,
    destroy: unsafe extern "C" fn(Handle) -> i32,
    /// The weights, an input and an output.
    matrices: DeviceBytes,
    start: CUevent,
    end: CUevent,
    /// Some products with that many tokens.
    graph: Option<(i32, Graph)>,
}

fn check(name: &str, status: i32) -> Result<()> {
    ensure!(status == 0, "{name} gave status {status}");
    Ok(())
}

impl Gemms {
    /// The driver outlives the result.
    pub fn new(driver: &Driver, blas: &Blas) -> Result<Self> {
        // Values between -2 and 2: zeros would draw less power, and run faster than a model does.
        let mut rng = fastrand::Rng::with_seed(5);
        let noise: Vec<u16> = (0..1 << 23).map(|_| rng.u16(..) & 0x81ff | 0x3e00).collect();
        let times = ((WEIGHTS + 2) * MATRIX_BYTES) as usize / size_of_val(&noise[..]);
        let matrices = DeviceBytes::new(driver, &noise, times)?;
        let stream = Stream::new()?;
        let mut context = ptr::null_mut();
        let mut handle = ptr::null_mut();
        let mut start = ptr::null_mut();
        let mut end = ptr::null_mut();
        // SAFETY: the outputs are locals.
        unsafe {
            cu!(cuCtxGetCurrent(&mut context))?;
            for event in [&mut start, &mut end] {
                cu!(cuEventCreate(event, CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            }
        }
        // SAFETY: each name is given its declared type, and the stream outlives the handle.
        unsafe {
            let create: unsafe extern "C" fn(&mut Handle) -> i32 =
                symbol(blas.0, "cublasCreate_v2")?;
            let set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> i32 =
                symbol(blas.0, "cublasSetStream_v2")?;
            let gemm = symbol(blas.0, "cublasGemmEx")?;
            let destroy = symbol(blas.0, "cublasDestroy_v2")?;
            check("cublasCreate", create(&mut handle))?;
            check("cublasSetStream", set_stream(handle, stream.handle()))?;
            Ok(Self { context, stream, handle, gemm, destroy, matrices, start, end, graph: None })
        }
    }

    /// How long the GPU takes over `count` products of a weight matrix with `tokens` tokens' activations.
    pub fn time(&mut self, tokens: i32, count: u64) -> Result<Duration> {
        self.time_of(|| self.enqueue(tokens, count))
    }

    /// As `time`, for products that are replayed from a CUDA graph, as servers decode. The count is
    /// rounded up to whole replays. The first call captures the graph, so it must have run `time` before.
    pub fn time_replayed(&mut self, tokens: i32, count: u64) -> Result<Duration> {
        if self.graph.as_ref().is_none_or(|(captured, _)| *captured != tokens) {
            // SAFETY: the driver keeps the context.
            unsafe { cu!(cuCtxSetCurrent(self.context)) }?;
            let graph = Graph::capture_on(&self.stream, |_| self.enqueue(tokens, GRAPH_PRODUCTS))?;
            self.graph = Some((tokens, graph));
        }
        let (_, graph) = self.graph.as_ref().expect("it was just made");
        // SAFETY: the graph uses only our matrices, and `time_of` waits for the stream.
        let replay = |_| unsafe { graph.launch(&self.stream) };
        self.time_of(|| (0..count.div_ceil(GRAPH_PRODUCTS)).try_for_each(replay))
    }

    fn time_of(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the handles are ours.
        unsafe {
            cu!(cuCtxSetCurrent(self.context))?;
            cu!(cuEventRecord(self.start, self.stream.0))?;
            enqueue()?;
            cu!(cuEventRecord(self.end, self.stream.0))?;
            self.stream.synchronize()?;
            cu!(cuEventElapsedTime(&mut milliseconds, self.start, self.end))?;
        }
        Ok(Duration::from_secs_f32(milliseconds / 1e3))
    }

    fn enqueue(&self, tokens: i32, count: u64) -> Result<()> {
        assert!(tokens <= SIDE, "the activations fit a matrix");
        let matrix = |index: u64| self.matrices.address + index * MATRIX_BYTES;
        let input = matrix(WEIGHTS);
        let output = matrix(WEIGHTS + 1);
        let kind = CUDA_R_16BF;
        for weights in (0..count).map(|index| matrix(index % WEIGHTS)) {
            // SAFETY: the handle is ours, and so are the matrices, which have these shapes.
            #[rustfmt::skip]
            check("cublasGemmEx", unsafe { (self.gemm)(
                self.handle, OP_T, OP_N, SIDE, tokens, SIDE, &1.0, weights, kind, SIDE, input, kind, SIDE,
                &0.0, output, kind, SIDE, COMPUTE_32F, DEFAULT_ALGORITHM,
            ) })?;
        }
        Ok(())
    }
}

// SAFETY: the driver's and cuBLAS's handles work on any thread that has their context current.
unsafe impl Send for Gemms {}

impl Drop for Gemms {
    fn drop(&mut self) {
        // SAFETY: this undoes `new`; cuBLAS waits for its work.
        unsafe {
            (self.destroy)(self.handle);
            let _ = cu!(cuEventDestroy_v2(self.start));
            let _ = cu!(cuEventDestroy_v2(self.end));
        }
    }
}
