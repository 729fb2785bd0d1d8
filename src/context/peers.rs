//! Exporting a context's pools, and importing a peer's.

use super::state::Context;
use crate::error::{Result, bail};
use crate::memory::{Pool, Session, Storage};
use crate::peer::{
    Address, Greeting, Metadata, Notification, Task, describe_pool, device_paths, greet, open_pool,
};
use crate::request::Request;
use std::sync::Arc;

pub struct Peer {
    pub session: Arc<Session>,
    pub pools: Vec<Arc<Pool>>,
}

impl Context {
    /// The pools are this context's.
    pub fn export(&self, pools: &[Arc<Pool>]) -> Result<Vec<u8>> {
        for (index, pool) in pools.iter().enumerate() {
            if matches!(pool.storage(), Storage::File | Storage::Remote) {
                bail!(
                    Unsupported,
                    "pools[{index}] is a {} pool, but only memory can be exported",
                    pool.storage()
                );
            }
        }
        let mut in_use = Vec::new();
        for (index, pool) in pools.iter().enumerate() {
            in_use.push(pool.begin(&format!("pools[{index}]"))?);
        }
        let network = self.engine.network()?;
        let mut exported = Vec::new();
        for pool in pools {
            let is_on_gpu = pool.storage() == Storage::Device;
            let gpu = if is_on_gpu { Some(self.engine.gpu()?.clone()) } else { None };
            exported.push(describe_pool(pool, network.export(pool.clone(), gpu)?)?);
        }
        let metadata = Metadata {
            agent: network.agent_name.clone(),
            worker_id: self.worker_id,
            address: network.address.clone(),
            pools: exported,
        };
        metadata.to_bytes()
    }

    /// Returns once the peer has answered.
    pub fn import(&self, metadata: &[u8]) -> Result<Peer> {
        let Metadata { agent, worker_id, address, pools } = Metadata::from_bytes(metadata)?;
        let network = self.engine.network()?;
        if network.agent_name == agent {
            bail!(InvalidArgument, "metadata is this context's own: use its pools directly");
        }
        let session = Session::new(agent, worker_id, device_paths(&network.address, &address)?);
        let pools = pools
            .iter()
            .map(|pool| open_pool(pool, &self.pools, &session).map(Arc::new))
            .collect::<Result<_>>()?;
        self.greet(&session, &address)?;
        Ok(Peer { session, pools })
    }

    fn greet(&self, session: &Arc<Session>, address: &Address) -> Result<()> {
        let peers = self.engine.peers()?;
        let device = self.engine.network()?.device.as_ref();
        let send = |new_agent| {
            let greeting = Greeting { address: address.clone(), new_agent };
            Ok(self.tell(session, Task::Greet(greeting))?.join())
        };
        greet(session, peers.settings.timeout, || peers.start_agent(device), send)
    }

    pub fn notify(&self, peer: &Peer, bytes: Vec<u8>) -> Result<Arc<Request>> {
        peer.session.check()?;
        let notification = Notification { worker_id: self.worker_id, bytes, digests: Vec::new() };
        let request = self.tell(&peer.session, Task::Notify(notification))?;
        self.engine.log_failure(&request);
        Ok(request)
    }

    fn tell(&self, session: &Arc<Session>, task: Task) -> Result<Arc<Request>> {
        let request = Request::on_host(vec![Box::new(self.engine.admit()?)], None);
        let timeout = self.engine.peers()?.settings.timeout;
        let to_finish = request.clone();
        self.engine.network()?.tell(session, task, timeout, move |result| to_finish.finish(result));
        Ok(request)
    }
}
