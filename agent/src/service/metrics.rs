//! The agent's metrics and its readiness. No label holds a tenant's text.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heddle_proto::daemon::metrics::{Exporter, Readiness, Sheet};

use crate::{container::Node, probe::Probes};

pub async fn export<T>(
    mut exporter: Exporter,
    node: &Node,
    probes: Option<&Probes>,
    is_linked: &AtomicBool,
) -> T {
    let readiness = async || readiness(node, is_linked.load(Relaxed));
    exporter.attend(readiness, |sheet| measure(sheet, node, probes, is_linked.load(Relaxed))).await
}

fn readiness(node: &Node, is_linked: bool) -> Readiness {
    let health = node.health.report().borrow().clone();
    match health {
        _ if health.leaving => Err("shutting down".into()),
        _ if health.unhealthy => Err(format!("unhealthy: {}", health.report)),
        _ if !is_linked => Err("no link to a scheduler".into()),
        _ => Ok(format!("containers: {}", node.registry.count())),
    }
}

fn measure(sheet: &mut Sheet, node: &Node, probes: Option<&Probes>, is_linked: bool) {
    let facts = [node.name.to_string(), node.mode.to_string(), env!("CARGO_PKG_VERSION").into()];
    let help = "Always 1. Its labels describe the node.";
    sheet.gauges("agent_info", help, ["node", "mode", "version"], [(facts, 1.0)]);
    sheet.gauge("agent_connected", "1 while it is linked to a scheduler.", is_linked.into());
    let is_healthy = !node.health.report().borrow().unhealthy;
    sheet.gauge(
        "agent_healthy",
        "1 while its disks and its health script pass.",
        is_healthy.into(),
    );
    sheet.gauge("agent_containers", "Containers that it holds.", node.registry.count() as f64);
    sheet.gauge("agent_probes", "1 if the probes are loaded.", probes.is_some().into());
    let dropped = probes.map_or(Ok(0), |probes| probes.wakes.dropped());
    let help = "Events that found the probes' ring full. The agent then looks at every container.";
    sheet.counters("agent_probe_events_dropped", help, [], dropped.map(|count| ([], count)));
    node.cache.write_to(sheet);
    node.statistics.iter().for_each(|statistics| statistics.write_to(sheet));
}
