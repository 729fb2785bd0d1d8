//! Exporting a context's pools, and importing a peer's.

use super::Context;
use crate::error::{Error, Result, bail};
use crate::memory::{Pool, Session, Storage};
use crate::peer::{ExportedPool, Metadata, Notification};
use crate::transfer::{Admission, Greeting, Request, Task};
use std::sync::Arc;

pub struct Peer {
    pub session: Arc<Session>,
    pub pools: Vec<Arc<Pool>>,
}

impl Context {
    /// The pools are this context's.
    pub fn export(&self, pools: &[Arc<Pool>]) -> Result<Vec<u8>> {
        for (index, pool) in pools.iter().enumerate() {
            if matches!(pool.storage, Storage::File | Storage::Remote) {
                bail!(
                    Unsupported,
                    "pools[{index}] is a {} pool, but only memory can be exported",
                    pool.storage
                );
            }
        }
        let _in_use = pools
            .iter()
            .enumerate()
            .map(|(index, pool)| pool.begin(&format!("pools[{index}]")))
            .collect::<Result<Vec<_>>>()?;
        let network = self.resources.network()?;
        let export = |pool: &Arc<Pool>| {
            let gpu = (pool.storage == Storage::Device)
                .then(|| self.resources.gpu().cloned())
                .transpose()?;
            ExportedPool::of(pool, network.export(pool.clone(), gpu)?)
        };
        let (agent, connection) = (network.agent_name.clone(), network.connection.to_vec());
        let pools = pools.iter().map(export).collect::<Result<_>>()?;
        Metadata { agent, worker_id: self.worker_id, connection, pools }.to_bytes()
    }

    /// Returns once the peer has answered.
    pub fn import(&self, metadata: &[u8]) -> Result<Peer> {
        let Metadata { agent, worker_id, connection, pools } = Metadata::from_bytes(metadata)?;
        let session = Session::new(agent, worker_id);
        let pools = pools
            .iter()
            .map(|pool| pool.open(&self.pools, &session).map(Arc::new))
            .collect::<Result<_>>()?;
        let network = self.resources.network()?;
        if network.agent_name == session.agent {
            bail!(InvalidArgument, "metadata is this context's own: use its pools directly");
        }
        let greet = |spare| {
            self.tell(&session, Task::Greet(Greeting { connection: connection.clone(), spare }))
        };
        let mut answer = greet(None)?.join();
        // Starting an agent takes long and may call CUDA, so the peers' thread leaves that to us.
        if matches!(answer, Err(Error::Busy(_))) {
            answer =
                greet(Some(self.resources.nixl()?.start_port(network.device.as_ref())?))?.join();
        }
        answer?;
        Ok(Peer { session, pools })
    }

    pub fn notify(&self, peer: &Peer, bytes: Vec<u8>) -> Result<Arc<Request>> {
        peer.session.check()?;
        let notification = Notification { worker_id: self.worker_id, bytes, digests: Vec::new() };
        let request = self.tell(&peer.session, Task::Notify(notification))?;
        self.resources.log_failure(&request);
        Ok(request)
    }

    fn tell(&self, session: &Arc<Session>, task: Task) -> Result<Arc<Request>> {
        let (request, timeout) = (
            Request::on_host(vec![Box::new(Admission::new(&self.resources)?)]),
            self.resources.nixl()?.settings.timeout,
        );
        let to_finish = request.clone();
        self.resources
            .network()?
            .tell(session, task, timeout, move |result| to_finish.finish(result));
        Ok(request)
    }
}
