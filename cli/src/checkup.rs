//! What is wrong with a cluster, and what to do about it. It judges facts, and gathers none.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{
    Mode, Timestamp,
    trust::Address,
    v1::{self, NodeState},
};

use crate::report::{clock, count, elapsed};

/// Far less than would spoil a token, but enough to muddle the order of records.
const MOST_SKEW: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(3 * 24 * 3600);
const NAMES_SHOWN: usize = 8;

#[derive(Clone, Default)]
pub struct Facts {
    pub scheduler: v1::GetClusterResponse,
    /// Each address that a scheduler should listen at, and why it cannot be reached from here.
    pub ports: Vec<(String, Option<String>)>,
    /// Why a node's port cannot be reached from here, by its address.
    pub closed: BTreeMap<String, String>,
    pub nodes: Vec<v1::Node>,
    pub examinations: Vec<v1::Examination>,
}

#[derive(Debug, serde::Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub ok: bool,
    pub detail: String,
    pub remedy: Option<&'static str>,
}

/// Each trouble and its remedy, with whom it touches: a fleet's shared fault is said once.
#[derive(Default)]
struct Troubles(BTreeMap<(String, &'static str), Vec<String>>);

impl Troubles {
    fn add(&mut self, who: &str, trouble: impl Into<String>, remedy: &'static str) {
        self.0.entry((trouble.into(), remedy)).or_default().push(who.into());
    }
}

/// Notes what is wrong, and returns what to say if nothing is.
type Check = fn(&Facts, &mut Troubles) -> String;

pub fn judge(facts: &Facts) -> Vec<Finding> {
    let checks: [(_, Check); 8] = [
        ("ports", ports),
        ("nodes", nodes),
        ("services", services),
        ("modes", modes),
        ("versions", versions),
        ("clocks", clocks),
        ("accounts", accounts),
        ("certificates", certificates),
    ];
    let mut findings = Vec::new();
    for (check, look) in checks {
        let mut troubles = Troubles::default();
        let detail = look(facts, &mut troubles);
        if troubles.0.is_empty() {
            findings.push(Finding { check, ok: true, detail, remedy: None });
        }
        for ((trouble, remedy), who) in troubles.0 {
            let detail = format!("{}: {trouble}", names(&who));
            findings.push(Finding { check, ok: false, detail, remedy: Some(remedy) });
        }
    }
    findings
}

fn names(all: &[String]) -> String {
    match all.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => all.join(", "),
    }
}

impl Facts {
    /// The nodes that have not left on purpose.
    fn members(&self) -> impl Iterator<Item = &v1::Node> {
        let has_left = |state| matches!(state, NodeState::Shutdown | NodeState::Decommissioned);
        self.nodes.iter().filter(move |node| !has_left(node.state()))
    }

    fn answers(&self) -> impl Iterator<Item = &v1::Examination> {
        self.examinations.iter().filter(|examination| examination.error.is_empty())
    }
}

fn ports(facts: &Facts, troubles: &mut Troubles) -> String {
    for (address, fault) in &facts.ports {
        if let Some(fault) = fault {
            let remedy =
                "check the scheduler's `listen` and `advertise`, its name and the firewall";
            troubles.add(address, fault, remedy);
        }
    }
    let open: Vec<_> = facts.ports.iter().map(|(address, _)| address.clone()).collect();
    if open.is_empty() {
        "only a Unix socket is served".into()
    } else {
        format!("open at {}", names(&open))
    }
}

fn nodes(facts: &Facts, troubles: &mut Troubles) -> String {
    const LOG: &str = "see `journalctl -u heddle-agent` there: it must reach the scheduler's port";
    for node in facts.members() {
        let (trouble, remedy) = match node.state() {
            NodeState::Disconnected => ("not connected".into(), LOG),
            NodeState::Lost => ("lost".into(), LOG),
            NodeState::Unhealthy => {
                (node.health_report.clone(), "mend that, and it takes work again")
            }
            NodeState::Quarantined => {
                ("quarantined".into(), "`heddle audit list --node NAME` shows what failed there")
            }
            _ => continue,
        };
        troubles.add(&node.name, trouble, remedy);
    }
    for silent in facts.examinations.iter().filter(|examination| !examination.error.is_empty()) {
        troubles.add(&silent.node, &silent.error, LOG);
    }
    let members = facts.members().count() as u64;
    if members == 0 {
        troubles.add("the cluster", "it has no node", "`heddle invite` prints how to add one");
    }
    format!("{} connected", count(members, "node is", "nodes are"))
}

/// What nodes serve to each other, such as the shuffle.
fn services(facts: &Facts, troubles: &mut Troubles) -> String {
    let all = || facts.answers().flat_map(|node| node.services.iter().map(move |one| (node, one)));
    let is_socket = |address: &str| matches!(address.parse(), Ok(Address::Unix(_)));
    let has_ports = all().any(|(_, (_, address))| !is_socket(address));
    for (node, (name, address)) in all() {
        if let Some(fault) = facts.closed.get(address) {
            let remedy = "open that port to the other nodes, or set its `listen` and `advertise`";
            troubles.add(&node.node, format!("{name} at {address}: {fault}"), remedy);
        } else if has_ports && is_socket(address) {
            let trouble = format!("{name} is on a Unix socket, which other machines cannot reach");
            troubles.add(&node.node, trouble, "run `heddle join` there");
        }
    }
    for node in facts.answers() {
        for (name, fault) in &node.service_faults {
            let remedy = "mend that, and then `heddle config reload agent` there";
            troubles.add(&node.node, format!("{name} is down: {fault}"), remedy);
        }
    }
    format!("{} listening", count(all().count() as u64, "is", "are"))
}

fn modes(facts: &Facts, troubles: &mut Troubles) -> String {
    const DOCTOR: &str = "`sudo heddle doctor` there says what is missing";
    for (node, host) in facts.members().filter_map(|node| Some((node, node.host.as_ref()?))) {
        if host.mode.parse() != Ok(Mode::Full) {
            troubles.add(&node.name, format!("in {} mode", host.mode), DOCTOR);
        } else if !host.probes {
            troubles.add(&node.name, "without the eBPF probes", DOCTOR);
        }
        if host.observe_only {
            troubles.add(
                &node.name,
                "enforcing no memory limit",
                "unset `containers.observe_only`",
            );
        }
    }
    "every node is in full mode, with probes".into()
}

fn versions(facts: &Facts, troubles: &mut Troubles) -> String {
    let wanted = &facts.scheduler.version;
    for node in facts.members().filter(|node| !node.version.is_empty() && node.version != *wanted) {
        let trouble = format!("at {}, and the scheduler at {wanted}", node.version);
        troubles.add(&node.name, trouble, "upgrade the older; no container is ended by that");
    }
    format!("all are at {wanted}")
}

fn clocks(facts: &Facts, troubles: &mut Troubles) -> String {
    for node in facts.answers() {
        let apart = node.clock_ahead_micros.unsigned_abs();
        if Duration::from_micros(apart.saturating_sub(node.round_trip_micros)) > MOST_SKEW {
            let way = if node.clock_ahead_micros > 0 { "ahead of" } else { "behind" };
            let trouble = format!("{} {way} the scheduler", elapsed(Duration::from_micros(apart)));
            troubles.add(
                &node.node,
                trouble,
                "keep both in time, as with `timedatectl set-ntp true`",
            );
        }
    }
    format!("all are within {MOST_SKEW:?} of the scheduler's")
}

fn accounts(facts: &Facts, troubles: &mut Troubles) -> String {
    let all = || facts.answers().flat_map(|node| node.accounts.iter().map(move |one| (node, one)));
    let mut uids = BTreeMap::<_, BTreeSet<_>>::new();
    all()
        .for_each(|(_, account)| uids.entry(account.user.clone()).or_default().extend(account.uid));
    for (node, v1::Account { user, uid, refusal }) in all() {
        if !refusal.is_empty() {
            let remedy = "make the account there, or change the executor's policy";
            troubles.add(&node.node, format!("{user} cannot run: {refusal}"), remedy);
        } else if let Some(uid) = uid.filter(|_| uids[user].len() > 1) {
            let remedy = "give the account one uid everywhere, or shared files will change hands";
            troubles.add(&node.node, format!("{user} is uid {uid}, unlike elsewhere"), remedy);
        }
    }
    let users: Vec<_> = uids.into_keys().collect();
    if users.is_empty() {
        "none was looked up: name some with --user".into()
    } else {
        format!("{} can run everywhere", names(&users))
    }
}

fn certificates(facts: &Facts, troubles: &mut Troubles) -> String {
    let expiry = |node: &v1::Examination| Timestamp(node.certificate_expires_micros);
    let holders = || facts.answers().filter(|node| node.certificate_expires_micros > 0);
    for node in
        holders().filter(|node| expiry(node) < Timestamp(facts.scheduler.clock_micros) + SOON)
    {
        let remedy = "its agent's log says why it was not renewed; replace a site's own by hand";
        troubles.add(&node.node, format!("it expires at {}", clock(expiry(node))), remedy);
    }
    match holders().map(expiry).min() {
        Some(first) => format!("the first expires at {}", clock(first)),
        None => "no node has or needs one".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sound() -> Facts {
        let host = v1::Host { mode: "full".into(), probes: true, ..Default::default() };
        let node = |name: &str| v1::Node {
            name: name.into(),
            state: NodeState::Running.into(),
            host: Some(host.clone()),
            version: "1".into(),
            ..Default::default()
        };
        let examination = |name: &str| v1::Examination {
            node: name.into(),
            // Slow to answer, which is no sign of a wrong clock.
            clock_ahead_micros: 6_000_000,
            round_trip_micros: 12_000_000,
            certificate_expires_micros: 1 << 50,
            services: [("shuffle".into(), format!("{name}:1"))].into(),
            accounts: vec![v1::Account { user: "al".into(), uid: Some(1000), refusal: "".into() }],
            ..Default::default()
        };
        Facts {
            scheduler: v1::GetClusterResponse { version: "1".into(), ..Default::default() },
            ports: vec![("head:8030".into(), None)],
            closed: BTreeMap::new(),
            nodes: ["a", "b"].map(node).into(),
            examinations: ["a", "b"].map(examination).into(),
        }
    }

    #[test]
    fn each_fault_is_found_by_its_own_check_alone() {
        assert!(judge(&sound()).iter().all(|finding| finding.ok));
        let faults: [(_, fn(&mut Facts)); 13] = [
            ("ports", |facts| facts.ports[0].1 = Some("refused".into())),
            ("nodes", |facts| facts.nodes[1].set_state(NodeState::Lost)),
            ("nodes", |facts| facts.nodes.clear()),
            ("nodes", |facts| facts.examinations[1].error = "silent".into()),
            ("services", |facts| facts.closed = [("b:1".into(), "refused".into())].into()),
            ("services", |facts| {
                facts.examinations[1].services = [("s".into(), "/s".into())].into()
            }),
            ("services", |facts| {
                facts.examinations[1].service_faults = [Default::default()].into()
            }),
            ("modes", |facts| facts.nodes[1].host = Some(Default::default())),
            ("versions", |facts| facts.nodes[1].version = "2".into()),
            ("clocks", |facts| facts.examinations[1].clock_ahead_micros = i64::MIN),
            ("accounts", |facts| facts.examinations[1].accounts[0].uid = Some(1001)),
            ("accounts", |facts| facts.examinations[1].accounts[0].refusal = "unknown".into()),
            ("certificates", |facts| facts.examinations[1].certificate_expires_micros = 1),
        ];
        for (check, spoil) in faults {
            let mut facts = sound();
            spoil(&mut facts);
            let failed = judge(&facts).into_iter().filter(|finding| !finding.ok);
            assert_eq!(BTreeSet::from_iter(failed.map(|finding| finding.check)), [check].into());
        }
    }
}
