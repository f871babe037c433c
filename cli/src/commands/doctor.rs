//! `heddle doctor`

use std::{collections::BTreeMap, env, process::ExitCode, time::Duration};

use anyhow::Result;
use heddle_proto::{
    UserName,
    trust::{Address, Addresses},
    v1,
};
use serde_json::json;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};

use crate::{
    checkup::{self, Facts},
    client::{Client, Server},
    console,
    link::Link,
    report::Page,
};

const TIME_TO_CONNECT: Duration = Duration::from_secs(3);
const CONNECTIONS_AT_ONCE: usize = 256;

/// Say what a node started by you on this machine could enforce, or what ails the cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle doctor
  sudo \"$(command -v heddle)\" doctor --json | jq .mode
  sudo heddle doctor --cluster --user alice

It starts no cluster. With --cluster it exits with 1 if it finds a problem.")]
pub struct Doctor {
    /// Check the cluster's ports, nodes, services, modes, versions, clocks, accounts and
    /// certificates (administrators)
    #[arg(long)]
    cluster: bool,
    /// An account to look up on every node. May be repeated [default: SUDO_USER or USER]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    user: Vec<UserName>,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn execute(self, server: &Server) -> Result<ExitCode> {
        if self.cluster {
            return super::block_on(|| self.examine_cluster(server));
        }
        self.examine_machine().map(|()| ExitCode::SUCCESS)
    }

    async fn examine_cluster(self, server: &Server) -> Result<ExitCode> {
        let mut users: Vec<_> = self.user.iter().map(UserName::to_string).collect();
        if users.is_empty() {
            let own = env::var("SUDO_USER").or_else(|_| env::var("USER"));
            users.extend(own.ok().filter(|name| name != "root"));
        }
        let findings =
            checkup::judge(&gather(&Client::connect_to_running(server).await?, users).await?);
        let ok = findings.iter().all(|finding| finding.ok);
        if self.json {
            console::print_json(&json!({"ok": ok, "checks": findings}))?;
        } else {
            let mut page = Page::default();
            for finding in findings {
                let remedy = finding.remedy.map(|remedy| format!("  {remedy}"));
                let lines =
                    [format!("{}: {}", finding.check, finding.detail)].into_iter().chain(remedy);
                page.field(if finding.ok { "ok" } else { "problem" }, lines);
            }
            console::print(page)?;
        }
        Ok(u8::from(!ok).into())
    }

    fn examine_machine(self) -> Result<()> {
        let heddle_agent::Survey { host, checks } = heddle_agent::survey();
        if self.json {
            return console::print_json(&json!({
                "mode": host.mode,
                "probes": host.probes,
                "kernel": host.kernel,
                "lacks": host.lacks,
                "checks": checks,
            }));
        }
        let mut page = Page::default();
        let watch =
            if host.probes { "with the eBPF probes" } else { "sampling memory without probes" };
        page.line(format_args!(
            "A node would run in {} mode, {watch}, on Linux {}.",
            host.mode, host.kernel
        ));
        page.gap();
        for check in checks {
            let remedy = check.remedy.map(|remedy| format!("  to get it, {remedy}"));
            let lines = [format!("{}: {}", check.name, check.detail)].into_iter().chain(remedy);
            page.field(if check.ok { "ok" } else { "missing" }, lines);
        }
        console::print(page)
    }
}

async fn gather(client: &Client, users: Vec<String>) -> Result<Facts> {
    let request = v1::ExamineRequest { users };
    let examined = client.call_on(Link::admin, async |admin| admin.examine(request.clone()).await);
    let examinations = examined.await?.nodes;
    let nodes =
        client.call(async |stub| stub.list_nodes(v1::ListNodesRequest {}).await).await?.nodes;
    let scheduler =
        client.call(async |stub| stub.get_cluster(v1::GetClusterRequest {}).await).await?;

    let advertised = [&scheduler.leader].into_iter().chain(&scheduler.standbys);
    let advertised = advertised.flat_map(|text| text.parse().unwrap_or(Addresses::default()).0);
    let mut ports = Vec::new();
    for address in advertised.chain(client.destination().addresses.clone()) {
        let name = address.to_string();
        if let Address::Tcp { host, port } = address
            && ports.iter().all(|(tried, _)| *tried != name)
        {
            ports.push((name, knock(host, port).await));
        }
    }

    let served: Vec<_> = examinations.iter().flat_map(|node| node.services.values()).collect();
    let mut closed = BTreeMap::new();
    for some in served.chunks(CONNECTIONS_AT_ONCE) {
        let mut knocks = JoinSet::new();
        for name in some.iter().map(ToString::to_string) {
            if let Ok(Address::Tcp { host, port }) = name.parse() {
                knocks.spawn(async move { knock(host, port).await.map(|fault| (name, fault)) });
            }
        }
        closed.extend(knocks.join_all().await.into_iter().flatten());
    }
    Ok(Facts { scheduler, ports, closed, nodes, examinations })
}

/// Why the port cannot be reached, if it cannot.
async fn knock(host: String, port: u16) -> Option<String> {
    match timeout(TIME_TO_CONNECT, TcpStream::connect((host, port))).await {
        Ok(connected) => connected.err().map(|error| error.to_string()),
        Err(_) => Some("no answer".into()),
    }
}
