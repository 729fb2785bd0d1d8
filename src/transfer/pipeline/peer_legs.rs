//! A pipeline's dealings with a peer: a chunk's crossing, and the notification at the end.

use super::recipe::{Crossing, RemoteEnd};
use super::slots::Staging;
use crate::error::Result;
use crate::peer::Notification;
use crate::sys::priority::Priority;
use crate::transfer::remote::{
    Exchange, Failure, Local, Network, Packing, ServedGpu, Task, Terms, Wire,
};
use crate::transfer::request::Request;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub struct PeerLegs {
    pub network: Arc<Network>,
    pub staging: Arc<Staging>,
    pub remote: RemoteEnd,
    /// Present if our end is packed on the GPU.
    pub gpu: Option<Arc<ServedGpu>>,
    /// For any transfer of this context, if not for this one.
    pub nixl_calls_cuda: bool,
    pub priority: Priority,
    pub timeout: Duration,
}

impl PeerLegs {
    /// `slot` is the chunk's staging, if it has any.
    ///
    /// # Safety
    /// The crossing is one of this job's, whose pools are in use and whose slot is the chunk's own
    /// until `done`.
    pub unsafe fn cross(
        &self,
        crossing: Crossing,
        slot: Range<u64>,
        request: &Arc<Request>,
        done: impl FnOnce(Result<(), Failure>) + Send + 'static,
    ) {
        let (Crossing { wire: copies, at_owner, at_home }, RemoteEnd { pool, path, local }) =
            (crossing, &self.remote);
        let local = match at_home {
            Some(copies) => {
                Local::Slot(copies, self.gpu.clone().map(|gpu| (gpu, Arc::new(local.extend_use()))))
            }
            None if path.local_in_place => Local::Pool(local.extend_use()),
            None => Local::Staging(self.staging.clone(), slot),
        };
        let at_owner = at_owner.map(|copies| Packing { copies, on_gpu: path.on_gpus });
        let wire = Wire { pool: pool.serial, copies, at_owner, local };
        let task = if path.pushes { Task::Push(wire) } else { Task::Pull(wire) };
        let terms = Terms {
            priority: self.priority,
            timeout: self.timeout,
            request: Some(request.clone()),
        };
        // SAFETY: a recipe's legs lie within the pools and the slot, which the caller vouches for.
        self.network.submit(unsafe { Exchange::new(pool.session.clone(), task, terms, done) });
    }

    pub fn notify(
        &self,
        notification: Notification,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.network.tell(
            &self.remote.pool.session,
            Task::Notify(notification),
            self.timeout,
            done,
        );
    }
}
