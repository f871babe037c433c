//! Passes a command on to the nodes' caches.

use futures_util::future::join_all;
use heddle_proto::{
    NodeName,
    v1::{self, CacheAction, call, reply},
};
use tonic::Status;

use super::{Result, Service, calls::CallError, invalid};

const MAX_IDS: usize = 10_000;

impl Service {
    pub(super) async fn command_caches(
        &self,
        only: Option<NodeName>,
        command: v1::CacheCommand,
    ) -> Result<Vec<v1::NodeCache>> {
        if CacheAction::try_from(command.action).is_err() {
            return Err(invalid("this scheduler does not know that action on a cache"));
        }
        if command.ids.len() > MAX_IDS {
            return Err(invalid(format!("name at most {MAX_IDS} cache entries at a time")));
        }
        let nodes: Vec<_> = self.hub.inspect(|cluster| match only {
            Some(node) if cluster.node_state(&node).is_none() => {
                Err(Status::not_found(format!("there is no node {node}: see `heddle nodes`")))
            }
            Some(node) => Ok(vec![node]),
            None => Ok(cluster.connected_nodes().cloned().collect()),
        })?;
        let call = call::Kind::Cache(command);
        Ok(join_all(nodes.iter().map(|node| self.command_cache(node, &call))).await)
    }

    async fn command_cache(&self, node: &NodeName, call: &call::Kind) -> v1::NodeCache {
        let (entries, error) = match self.call_if_connected(node, call).await {
            Some(Ok(reply::Kind::CacheEntries(found))) => (found.entries, String::new()),
            Some(Ok(_)) => (Vec::new(), CallError::wrong_reply(node).to_string()),
            Some(Err(error)) => (Vec::new(), error.to_string()),
            None => (Vec::new(), format!("{node} is not connected")),
        };
        v1::NodeCache { node: node.to_string(), entries, error }
    }
}
