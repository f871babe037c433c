//! `heddle revoke`

use anyhow::Result;
use heddle_proto::{
    NodeName, UserName,
    trust::Serial,
    v1::{self, revoke_request::What},
};

use crate::{
    client::{Client, Server},
    console,
    link::Link,
};

/// End certificates or tokens, and the calls that are being made with them (administrators)
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(after_help = "Examples:
  sudo heddle revoke --node worker-7
  sudo heddle revoke --user alice
  sudo heddle revoke --serial 64a1f09c2e7b300d41c5a97e22f013b

What is issued afterwards is valid: a node can join again with a token, under a new key.")]
pub struct Revoke {
    /// Every certificate that this node has been given
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Every certificate and token that this user has been given
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// One certificate, user's token or join token
    #[arg(long, value_name = "HEX")]
    serial: Option<Serial>,
}

impl Revoke {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let what = (self.node.as_ref().map(|node| What::Node(node.to_string())))
            .or(self.user.map(|user| What::User(user.to_string())))
            .or(self.serial.map(|serial| What::Serial(serial.to_string())));
        let (client, request) =
            (Client::connect_to_running(server).await?, v1::RevokeRequest { what });
        client.call_on(Link::admin, async |admin| admin.revoke(request.clone()).await).await?;
        // It may have a certificate and never have connected, so this is no error.
        let list = client.call(async |stub| stub.list_nodes(v1::ListNodesRequest {}).await);
        if let Some(node) = self.node
            && let Ok(known) = list.await
            && known.nodes.iter().all(|known| known.name != node.as_str())
        {
            console::note(format!("revoked {node}, but `heddle nodes` lists none of that name"));
        }
        Ok(())
    }
}
