//! A GPU with one stream, which is a thread that runs what is queued, in order.

use super::memory::{self, Mapping};
use crate::error::{Result, bail};
use shuttle::sync::mpsc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

pub struct Device {
    stream: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    queued: AtomicUsize,
    /// Which call to queue something fails, counting from 0.
    refuses: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Stream;
pub struct OwnedStream;
pub struct Current<'a>(&'a Device);
pub struct Event(Arc<AtomicBool>);
pub struct PinnedBuffer(Mapping);

impl Device {
    pub fn start(refuses: Option<usize>) -> Arc<Self> {
        let (stream, queued) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(|| queued.into_iter().for_each(|work| work()));
        Arc::new(Self { stream, queued: AtomicUsize::new(0), refuses })
    }

    pub fn enter(&self) -> Result<Current<'_>> {
        Ok(Current(self))
    }
}

impl Current<'_> {
    pub fn launch(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        if Some(self.0.queued.fetch_add(1, SeqCst)) == self.0.refuses {
            bail!(Cuda, "refused");
        }
        self.0.stream.send(Box::new(work)).unwrap();
        Ok(())
    }

    pub unsafe fn write_word(&self, _: Stream, address: u64, value: u32) -> Result<()> {
        self.launch(move || memory::write(address, value))
    }

    pub unsafe fn wait_word(&self, _: Stream, address: u64, value: u32) -> Result<()> {
        self.launch(move || {
            while (memory::read(address).wrapping_sub(value) as i32) < 0 {
                thread::yield_now();
            }
        })
    }

    pub fn record(&self, _: Stream, event: &Event) -> Result<()> {
        let passed = event.0.clone();
        passed.store(false, SeqCst);
        self.launch(move || passed.store(true, SeqCst))
    }

    pub fn synchronize(&self, _: Stream) -> Result<()> {
        let (sender, passed) = mpsc::channel();
        self.0.stream.send(Box::new(move || sender.send(()).unwrap())).unwrap();
        passed.recv().unwrap();
        Ok(())
    }

    pub fn wait_event(&self, _: Stream, _: &Event) -> Result<()> {
        Ok(())
    }

    pub fn check_stream(&self, _: Stream) -> Result<()> {
        Ok(())
    }

    pub fn check_for_fault(&self, _: Stream) -> Result<()> {
        Ok(())
    }

    pub fn stream_id(&self, _: Stream) -> Result<u64> {
        Ok(0)
    }
}

impl Stream {
    pub fn is_legacy(self) -> bool {
        false
    }
}

impl OwnedStream {
    pub fn new(_: &Device) -> Result<Self> {
        Ok(Self)
    }

    pub fn get(&self) -> Stream {
        Stream
    }
}

impl Event {
    pub fn new(_: &Device) -> Result<Self> {
        Ok(Self(Arc::default()))
    }

    pub fn has_passed(&self) -> Result<bool> {
        Ok(self.0.load(SeqCst))
    }
}

impl PinnedBuffer {
    pub fn new(_: &Device, size: u64, alignment: u64) -> Result<Self> {
        Mapping::new(size, alignment, None).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn size(&self) -> u64 {
        self.0.size()
    }
}
