//! Applications and nodes as they are now.

use heddle_proto::{
    Bytes, Cause, Mode, Resources, Timestamp, text,
    v1::{
        Application, ApplicationKind, ApplicationState, ContainerState, ContainerStatus, Host,
        Localization, MasterAttempt, Node, NodeState,
    },
};

use crate::{
    job,
    page::Page,
    words::{count, elapsed, lower_case, quoted},
};

/// What an application is doing, in one sentence.
pub fn standing(application: &Application) -> String {
    let (name, node) = (quoted(&application.name), &application.node);
    let container = application.container.as_ref().map(|container| container.state());
    match (application.state(), container) {
        (ApplicationState::Accepted, _) => {
            format!("{name} is waiting for {}.", waits_for(application))
        }
        _ if application.kind() != ApplicationKind::Container => of_many(application),
        (ApplicationState::Running, Some(ContainerState::Running)) => {
            format!("{name} is running on {node}.")
        }
        (ApplicationState::Running, Some(ContainerState::Localizing)) => {
            let Localization { done_bytes, total_bytes } =
                localization(application).unwrap_or_default();
            let of =
                if total_bytes > 0 { format!(" of {}", Bytes(total_bytes)) } else { String::new() };
            format!(
                "{name} is waiting for its files on {node}, with {}{of} fetched.",
                Bytes(done_bytes)
            )
        }
        (ApplicationState::Running, Some(ContainerState::Collecting)) => {
            format!(
                "{name} has ended on {node}, and its results are on their way to the scheduler."
            )
        }
        (ApplicationState::Running, Some(ContainerState::Killing)) => {
            format!("{name} is being killed on {node}.")
        }
        (ApplicationState::Running, Some(ContainerState::Stuck)) => {
            format!("{name} is stuck on {node}, and its resources stay booked.")
        }
        (ApplicationState::Running, _) => format!("{name} is starting on {node}."),
        _ if application.cause == Cause::UserRequest.to_string() => format!("{name} was killed."),
        _ => {
            format!("{name} has ended ({}, status {}).", application.cause, application.exit_status)
        }
    }
}

/// The same for one that may have many containers.
fn of_many(application: &Application) -> String {
    let name = quoted(&application.name);
    let said = |intro: &str, text: &str| {
        if text.is_empty() { text.into() } else { intro.to_owned() + text }
    };
    if application.ended_micros > 0 {
        let status = lower_case(application.final_status().as_str_name());
        let was = if status == "killed" { "was " } else { "" };
        return format!("{name} {was}{status}{}.", said(": ", &application.diagnostics));
    }
    let held = Some(application.containers.into()).filter(|&held| held > 0);
    let held = held.map(|held| count(held, "container", "containers")).unwrap_or_default();
    let waits = said(", and is waiting for ", &application.waiting_for);
    format!("{name} is running{}{waits}.", said(" with ", &held))
}

/// A container that has not ended, on one line.
pub fn live_container(container: &ContainerStatus) -> String {
    let ContainerStatus { container: id, node, activity, .. } = container;
    let state = lower_case(container.state().as_str_name());
    let activity = if activity.is_empty() { String::new() } else { format!(": {activity}") };
    format!("{id} is {state} on {node}{activity}")
}

/// How far its files have come, while its node fetches them.
pub fn localization(application: &Application) -> Option<Localization> {
    let container = application.container.as_ref()?;
    let is_localizing = application.state() == ApplicationState::Running
        && container.state() == ContainerState::Localizing;
    is_localizing.then(|| container.localization.unwrap_or_default())
}

fn waits_for(application: &Application) -> &str {
    if application.waiting_for.is_empty() { "room on a node" } else { &application.waiting_for }
}

/// The sentence for an application whose processes outlast SIGKILL, with their names.
pub fn stuck(application: &Application) -> Option<String> {
    let container =
        application.container.as_ref().filter(|it| it.state() == ContainerState::Stuck)?;
    let named = container.stuck.iter().map(|process| {
        let command = quoted(&text::shorten(&process.command, 60));
        format!("{command} (pid {}, state {})", process.pid, process.state)
    });
    let named = named.collect::<Vec<_>>().join(", ");
    Some(format!("{} Still there after SIGKILL: {named}.", standing(application)))
}

/// The report of `heddle why` for what no one record speaks for.
pub fn status(application: &Application, now: Timestamp) -> Page {
    let ago = |micros| format!("{} ago", elapsed(now.since(Timestamp(micros))));
    let container = application.container.as_ref();
    let started = container.filter(|container| container.started_micros > 0);
    let mut page = Page::default();
    page.line(stuck(application).unwrap_or_else(|| standing(application)));
    page.gap();
    page.field("Job", [format!("{}, as {}", application.id, application.user)]);
    page.field("Container", container.map(|container| container.container.clone()));
    let size = Resources::from(application.resources);
    page.field("Size", (size != Resources::default()).then(|| size.to_string()));
    page.field("Queue", [application.queue.clone()]);
    page.field("Submitted", [ago(application.submitted_micros)]);
    page.field(
        "Started",
        started.map(|it| format!("{}, as pid {}", ago(it.started_micros), it.pid)),
    );
    let ended = Some(application.ended_micros).filter(|&micros| micros > 0);
    let status = lower_case(application.final_status().as_str_name());
    page.field("Finished", ended.map(|micros| format!("{}: {status}", ago(micros))));
    let is_master = application.kind() == ApplicationKind::Master;
    page.field("Progress", is_master.then(|| format!("{:.0}%", 100.0 * application.progress)));
    page.field("Attempts", application.attempts.iter().map(attempt));
    job::add_job(&mut page, application);
    page
}

fn attempt(attempt: &MasterAttempt) -> String {
    let place = if attempt.container.is_empty() { "" } else { " in " };
    let outcome = if attempt.ended_micros > 0 { &attempt.outcome } else { "under way" };
    format!("{}{place}{}: {outcome}", attempt.id, attempt.container)
}

/// What is wrong with a node, if anything.
pub fn health(node: &Node) -> Option<String> {
    let state = match node.state() {
        NodeState::Unhealthy => "is unhealthy, and is given no work",
        NodeState::Quarantined => "is set aside, until `heddle nodes resume` or its time is up",
        NodeState::Running if !node.health_report.is_empty() => "works with fewer directories",
        _ => return None,
    };
    Some(format!("{} {state}: {}", node.name, node.health_report))
}

/// What a weaker mode lacks, and how to get the rest.
pub fn weakness(host: &Host) -> Option<String> {
    let rest = match host.mode.parse() {
        Ok(Mode::Rootless) => "Run heddle with sudo for more; `heddle doctor` has the details",
        _ => "`heddle doctor` says how to get the rest",
    };
    let lacks = host.lacks.join("; ");
    (!lacks.is_empty())
        .then(|| format!("running in {} mode, which lacks: {lacks}. {rest}.", host.mode))
}
