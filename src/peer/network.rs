//! The handle by which the rest of the library uses the driver.

use super::driver::Driver;
use super::driver_thread::SharedDriver;
use super::inbox::Inbox;
use super::mailbox::{self, Command, Mailbox};
use super::nixl::OwnAgent;
use super::payload::{Payload, Task};
use super::protocol::{Exchange, Failure, WINDOW};
use super::resources::{Real, Reply};
use super::shared::Shared;
use super::slots::{ServedGpu, Slots};
use super::wire::Address;
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::memory::{Pool, Reach, Session};
use crate::primitives::thread::JoinHandle;
use crate::request::Request;
use crate::staging::PeerSlots;
use crate::sync::{Priority, Workers};
use crate::sys::background;
use crate::sys::cuda::Device;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// Sending this many bytes takes less time than waking a thread does.
const SHORT_NOTIFICATION: usize = 64 << 10;

pub struct Network {
    pub agent_name: String,
    pub address: Address,
    /// The GPU whose memory NIXL may touch in place.
    pub device: Option<Arc<Device>>,
    pub(super) slots: Arc<Slots>,
    mailbox: Mailbox,
    driver: SharedDriver,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    pub fn start(
        public: OwnAgent,
        device: Option<Arc<Device>>,
        workers: Arc<Workers>,
        buffers: Arc<PeerSlots>,
        inbox: Arc<Inbox>,
    ) -> Result<Self> {
        let agent_name = public.transport.name().to_owned();
        let address = public.address.clone();
        let slots = Arc::new(Slots::new(workers, buffers)?);
        let (mailbox, commands) = mailbox::open()?;
        let shared = Shared::new(public, device.clone(), slots.clone(), inbox, mailbox.clone());
        let driver = SharedDriver::default();
        let (to_run, its_device) = (driver.clone(), device.clone());
        let run = move || to_run.run(Driver::new(shared), commands, its_device);
        let thread = Some(background::spawn("kvlift-peers", run)?);
        Ok(Self { agent_name, address, device, slots, mailbox, driver, thread })
    }

    /// Serves the pool to peers for as long as it lives. A device pool comes with its GPU.
    pub fn export(&self, pool: Arc<Pool>, gpu: Option<Arc<Gpu>>) -> Result<Reach> {
        let mut served_gpu = None;
        if let Some(gpu) = gpu {
            self.slots.buffers.pin_in_advance(&gpu.scheduler.device, 2 * WINDOW)?;
            served_gpu = Some(self.serve_gpu(&gpu)?);
        }
        let (reply, reach) = mpsc::channel();
        self.mailbox.send(Command::Export { pool, gpu: served_gpu, reply });
        reach.recv().map_err(|_| Error::Internal("the peers' thread has ended".into()))?
    }

    pub fn serve_gpu(&self, gpu: &Arc<Gpu>) -> Result<Arc<ServedGpu>> {
        self.slots.prepare(gpu)
    }

    /// # Safety
    /// Our ends of a chunk's copies lie within its `own_memory`, and fit any slot on their way. The other
    /// end of a slot's copies is in their device pool, or else is host memory that is valid until the
    /// reply; nothing else writes it until then.
    pub(super) unsafe fn submit(&self, exchange: Exchange<Real>) {
        self.mailbox.send(Command::Submit(exchange));
    }

    /// Has a cancel of `request` stop its exchanges soon, and not only when their turn comes.
    pub fn watch_for_cancel(&self, request: &Request) {
        let mailbox = self.mailbox.clone();
        request.on_cancel(move || mailbox.send(Command::NoteCancel));
    }

    /// For a greeting or a notification. The network lasts until `done`, which is brief.
    pub fn tell(
        self: &Arc<Self>,
        session: &Arc<Session>,
        task: Task,
        timeout: Duration,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        assert!(matches!(task, Task::Greet(_) | Task::Notify(_)), "a chunk is not told");
        let is_short_notification =
            matches!(&task, Task::Notify(it) if it.size() <= SHORT_NOTIFICATION);
        let network = self.clone();
        let done = move |result: Result<(), Failure>| {
            drop(network);
            done(result.map_err(|failure| failure.error));
        };
        let exchange = Exchange {
            kind: task.kind(),
            payload: Payload { slot: None, task, request: None },
            session: session.clone(),
            priority: Priority::Normal,
            timeout,
            reply: Some(Reply::new(session.clone(), done)),
        };
        if is_short_notification {
            return self.driver.notify(exchange, &self.mailbox);
        }
        // SAFETY: the task is no chunk.
        unsafe { self.submit(exchange) }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.mailbox.send(Command::Close);
        if let Some(thread) = self.thread.take()
            && !background::is_active()
        {
            background::join(thread);
        }
    }
}
