//! Exporting a context's pools, and importing a peer's.

use super::Context;
use crate::error::{Error, Result, bail};
use crate::memory::{Pool, Session, Storage};
use crate::peer::{Address, ExportedPool, Greeting, Metadata, Notification, Task};
use crate::request::Request;
use std::sync::Arc;
use std::time::Instant;

/// A new agent is refused only if it happens to listen at a port that the peer has met before.
const MOST_GREETINGS: usize = 16;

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
        let _in_use = pools
            .iter()
            .enumerate()
            .map(|(index, pool)| pool.begin(&format!("pools[{index}]")))
            .collect::<Result<Vec<_>>>()?;
        let network = self.engine.network()?;
        let export = |pool: &Arc<Pool>| {
            let gpu = (pool.storage() == Storage::Device)
                .then(|| self.engine.gpu().cloned())
                .transpose()?;
            ExportedPool::of(pool, network.export(pool.clone(), gpu)?)
        };
        let (agent, address) = (network.agent_name.clone(), network.address.clone());
        let pools = pools.iter().map(export).collect::<Result<_>>()?;
        Metadata { agent, worker_id: self.worker_id, address, pools }.to_bytes()
    }

    /// Returns once the peer has answered.
    pub fn import(&self, metadata: &[u8]) -> Result<Peer> {
        let Metadata { agent, worker_id, address, pools } = Metadata::from_bytes(metadata)?;
        let network = self.engine.network()?;
        if network.agent_name == agent {
            bail!(InvalidArgument, "metadata is this context's own: use its pools directly");
        }
        let session = Session::new(agent, worker_id, network.address.paths_to(&address)?);
        let pools = pools
            .iter()
            .map(|pool| pool.open(&self.pools, &session).map(Arc::new))
            .collect::<Result<_>>()?;
        self.greet(&session, &address)?;
        Ok(Peer { session, pools })
    }

    fn greet(&self, session: &Arc<Session>, address: &Address) -> Result<()> {
        let (nixl, began) = (self.engine.peers()?, Instant::now());
        let device = self.engine.network()?.device.as_ref();
        for tries in 0..MOST_GREETINGS {
            // Starting an agent takes long and may call CUDA, so the peers' thread leaves that to us.
            let spare = (tries > 0).then(|| nixl.start_port(device)).transpose();
            let greeting = Greeting {
                address: address.clone(),
                spare: spare.map_err(|error| session.lose(error))?,
            };
            match self.tell(session, Task::Greet(greeting))?.join() {
                Err(Error::Busy(_)) if tries == 0 || began.elapsed() < nixl.settings.timeout => {}
                Err(Error::Busy(_)) => {
                    return Err(session.lose(format_args!(
                        "it did not answer within {:?}",
                        nixl.settings.timeout
                    )));
                }
                answer => return answer,
            }
        }
        Err(session.lose(format_args!("it has met the ports of {MOST_GREETINGS} agents of ours before; widen UCX_TCP_PORT_RANGE")))
    }

    pub fn notify(&self, peer: &Peer, bytes: Vec<u8>) -> Result<Arc<Request>> {
        peer.session.check()?;
        let notification = Notification { worker_id: self.worker_id, bytes, digests: Vec::new() };
        let request = self.tell(&peer.session, Task::Notify(notification))?;
        self.engine.log_failure(&request);
        Ok(request)
    }

    fn tell(&self, session: &Arc<Session>, task: Task) -> Result<Arc<Request>> {
        let (request, timeout) =
            (Request::on_host(self.engine.admit()?), self.engine.peers()?.settings.timeout);
        let to_finish = request.clone();
        self.engine.network()?.tell(session, task, timeout, move |result| to_finish.finish(result));
        Ok(request)
    }
}
