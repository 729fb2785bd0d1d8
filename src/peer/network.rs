//! Transfers with peers.
//!
//! Every chunk is an *exchange*: the side that asks sends a message, and the pool's owner answers.
//! Bytes only ever move by writes, into memory that the other side has lent for that one
//! exchange. So each side knows when its memory may be written, and a pull cannot crash the owner as
//! a NIXL read over TCP can. The owner packs what is scattered or out of NIXL's reach.
//!
//! One thread makes all the NIXL calls. Streams wait for it, so it calls no CUDA, except in
//! a context that lets NIXL touch device memory.

use super::address::Address;
use super::engine::PeerThread;
use super::exchange::{Exchange, ExchangeFailure, Task, Terms};
use super::inbox::Inbox;
use super::mailbox::Mailbox;
use super::ports::Port;
use super::slots::{ServedGpu, Slots};
use super::window::WINDOW;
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

pub struct Network {
    pub agent_name: String,
    pub address: Address,
    /// The GPU whose memory NIXL may touch in place.
    pub device: Option<Arc<Device>>,
    slots: Arc<Slots>,
    mailbox: Mailbox,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    pub fn start(
        public: Port,
        device: Option<Arc<Device>>,
        workers: Arc<Workers>,
        buffers: Arc<PeerSlots>,
        inbox: Arc<Inbox>,
    ) -> Result<Self> {
        let (agent_name, address) = (public.agent.name().to_owned(), public.address.clone());
        let slots = Arc::new(Slots::new(workers, buffers)?);
        let (engine, mailbox) = PeerThread::new(public, device.clone(), slots.clone(), inbox)?;
        let thread = Some(background::spawn("kvlift-peers", || engine.run())?);
        Ok(Self { agent_name, address, device, slots, mailbox, thread })
    }

    /// Serves the pool to peers for as long as it lives. A device pool comes with its GPU.
    pub fn export(&self, pool: Arc<Pool>, gpu: Option<Arc<Gpu>>) -> Result<Reach> {
        let prepare = |gpu: Arc<Gpu>| {
            self.slots
                .buffers
                .pin_in_advance(&gpu.scheduler.device, 2 * WINDOW)
                .and_then(|()| self.serve_gpu(&gpu))
        };
        let ((sender, receiver), gpu) = (mpsc::channel(), gpu.map(prepare).transpose()?);
        self.mailbox.send(move |engine| drop(sender.send(engine.site.export(pool, gpu))));
        receiver.recv().map_err(|_| Error::Internal("the peers' thread has ended".into()))?
    }

    pub fn serve_gpu(&self, gpu: &Arc<Gpu>) -> Result<Arc<ServedGpu>> {
        self.slots.prepare(gpu)
    }

    pub fn submit(&self, exchange: Exchange) {
        self.mailbox.send(|engine| engine.submit(exchange));
    }

    /// Has a cancel of `request` stop its exchanges soon, and not only when their turn comes.
    pub fn watch_for_cancel(&self, request: &Request) {
        let mailbox = self.mailbox.clone();
        request.on_cancel(move || mailbox.send(PeerThread::note_cancel));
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
        let network = self.clone();
        let done = move |result: Result<(), ExchangeFailure>| {
            drop(network);
            done(result.map_err(|failure| failure.error));
        };
        let terms = Terms { priority: Priority::Normal, timeout, request: None };
        // SAFETY: the task has no wire.
        self.submit(unsafe { Exchange::new(session.clone(), task, terms, done) });
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.mailbox.send(PeerThread::close);
        if let Some(thread) = self.thread.take().filter(|_| !background::is_active()) {
            background::join(thread);
        }
    }
}
