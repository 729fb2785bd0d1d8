//! Exporting a context's pools, and importing a peer's.

use super::state::Context;
use crate::error::{Result, bail};
use crate::memory::{Pool, Session, Storage};
use crate::peer::{
    Address, DeviceOffer, Greeting, Metadata, Notification, Task, check_transports, describe_pool,
    greet, is_reachable, open_pool,
};
use crate::request::Request;
use crate::sys::socket_place::SocketPlace;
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
        let peers = self.engine.peers()?;
        let networks = peers.endpoints().map(|endpoint| self.engine.network(endpoint));
        let networks = networks.collect::<Result<Vec<_>>>()?;
        let local = peers.local_endpoint().map(|endpoint| networks[endpoint]);
        let mappings = local.map(|local| peers.mappings(local)).transpose()?.flatten();
        let mut exported = Vec::new();
        for pool in pools {
            let is_on_gpu = pool.storage() == Storage::Device;
            let gpu = if is_on_gpu { Some(self.engine.gpu()?.clone()) } else { None };
            let reaches = networks.iter().map(|network| network.export(pool.clone(), gpu.clone()));
            exported.push(describe_pool(pool, reaches.collect::<Result<Vec<_>>>()?[0])?);
            if let Some((mappings, local)) = mappings.zip(local) {
                let offer = gpu.map(|gpu| DeviceOffer::new(pool, &gpu.scheduler.device, local));
                mappings.offer(pool, offer.transpose()?);
            }
        }
        let metadata = Metadata {
            agent: networks[0].agent_name.clone(),
            worker_id: self.worker_id,
            address: networks[0].address.clone(),
            pools: exported,
            local_agent: mappings.and(local).map(|local| local.agent_name.clone()),
        };
        metadata.to_bytes()
    }

    /// Returns once the peer has answered.
    pub fn import(&self, metadata: &[u8]) -> Result<Peer> {
        let mut metadata = Metadata::from_bytes(metadata)?;
        let peers = self.engine.peers()?;
        if peers.is_own(&metadata.agent) {
            bail!(InvalidArgument, "metadata is this context's own: use its pools directly");
        }
        let late_pushes = self.late_pushes.of(&metadata.agent);
        let local = peers.local_endpoint().filter(|_| go_local(&mut metadata, &peers.place));
        let endpoint = local.unwrap_or(0);
        let Metadata { agent, worker_id, address, pools, local_agent } = metadata;
        let network = self.engine.network(endpoint)?;
        check_transports(&network.address, &address)?;
        let session = Session::new(agent, worker_id, !address.is_local(), endpoint, late_pushes);
        let pools: Vec<_> = pools
            .iter()
            .map(|pool| open_pool(pool, &self.pools, &session).map(Arc::new))
            .collect::<Result<_>>()?;
        self.greet(&session, &address)?;
        if local.and(local_agent).is_some() {
            self.map_imported(&pools)?;
        }
        Ok(Peer { session, pools })
    }

    fn greet(&self, session: &Arc<Session>, address: &Address) -> Result<()> {
        let peers = self.engine.peers()?;
        let device = self.engine.network(session.endpoint)?.device.as_ref();
        let send = |new_agent| {
            let greeting = Greeting { address: address.clone(), new_agent };
            Ok(self.tell(session, Task::Greet(greeting))?.join())
        };
        greet(session, peers.timeout(session), || peers.start_agent(session.endpoint, device), send)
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
        let timeout = self.engine.peers()?.timeout(session);
        let to_finish = request.clone();
        self.engine
            .network(session.endpoint)?
            .tell(session, task, timeout, move |result| to_finish.finish(result));
        Ok(request)
    }
}

/// Returns whether the local transport is the way to that peer, and then gives the metadata that address.
fn go_local(metadata: &mut Metadata, place: &SocketPlace) -> bool {
    if metadata.address.is_local() {
        return true;
    }
    let Some(agent) = metadata.local_agent.as_ref().filter(|agent| is_reachable(place, agent))
    else {
        return false;
    };
    (metadata.agent, metadata.address) = (agent.clone(), Address::local());
    true
}
