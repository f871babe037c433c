//! `heddle invite`

use std::fmt;

use anyhow::Result;
use heddle_proto::{Span, Timestamp, v1};
use serde_json::json;

use crate::{
    client::{Client, Server},
    console,
    flags::values,
    link::Link,
    report::{self, Page},
};

/// Print a command with which any number of nodes can join for a while (administrators)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle invite
  sudo heddle invite --gateway --lifetime 10m
  sudo heddle invite --json | jq -r .token")]
pub struct Invite {
    /// How long the token is valid [default: 1h]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = values::timeout)]
    lifetime: Option<Span>,
    /// Let its nodes vouch for the users who are logged in there
    #[arg(long)]
    gateway: bool,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Invite {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect_to_running(server).await?;
        let invitation = Invitation::ask(&client, self.lifetime, self.gateway).await?;
        if !self.json {
            return console::print(invitation);
        }
        let issued = &invitation.issued;
        console::print_json(&json!({
            "command": invitation.command(),
            "servers": issued.servers,
            "pin": issued.authority_sha256,
            "token": issued.token,
            "serial": issued.serial,
            "expires": Timestamp(issued.expires_micros),
        }))
    }
}

pub struct Invitation {
    issued: v1::InviteResponse,
    gateway: bool,
}

impl Invitation {
    pub async fn ask(client: &Client, lifetime: Option<Span>, gateway: bool) -> Result<Self> {
        let request =
            v1::InviteRequest { lifetime_micros: lifetime.map_or(0, Span::as_micros), gateway };
        let issued = client.call_on(Link::admin, async |admin| admin.invite(request).await).await?;
        Ok(Self { issued, gateway })
    }

    fn command(&self) -> String {
        let v1::InviteResponse { servers, authority_sha256, token, .. } = &self.issued;
        let servers = servers.join(",");
        // A shell would take the brackets of an IPv6 address for a pattern.
        let servers = if servers.contains('[') { format!("'{servers}'") } else { servers };
        let gateway = if self.gateway { " --gateway" } else { "" };
        format!("heddle join {servers}{gateway} --pin {authority_sha256} --token {token}")
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut page, until) =
            (Page::default(), report::clock(Timestamp(self.issued.expires_micros)));
        page.line(format_args!("Run this as root on each node, until {until} UTC:"));
        page.gap();
        page.line(format_args!("  {}", self.command()));
        page.gap();
        page.line(format_args!("To end it sooner: heddle revoke --serial {}", self.issued.serial));
        page.fmt(f)
    }
}
