//! The two ways that a container comes to an agent: launched by it, or left by an earlier one.

use std::{
    env,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{self, Seek, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{DirBuilderExt, OpenOptionsExt},
    },
    sync::Arc,
};

use heddle_proto::{ContainerId, Resources, daemon::Dir, v1};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_bytes::ByteBuf;

use super::{
    Node, environment, finish, plan, registry::Inbox, supervise::Supervisor, verdict::Ending,
};
use crate::{
    audit::Archive,
    dirs,
    error::{Context, OsResult},
    ipc::{
        Channel, Listener,
        executor::{KeeperFiles, Launch, Request},
        journal::{Entry, Journal, Plan},
        keeper::{Outcome, Refusal, Task},
    },
};

fn admit(node: &Node, plan: &Plan) -> Option<Inbox> {
    node.registry.admit(
        plan.container,
        Resources { memory: plan.limits.memory, cpus: plan.limits.cpus }.into(),
    )
}

pub fn launch(node: &Arc<Node>, mut order: v1::Launch) {
    let spec = order.spec.take().unwrap_or_default();
    let plan = match plan::settle(
        &order,
        &spec,
        &node.config.containers,
        node.mode,
        node.controllers,
        node.traces.is_some(),
    ) {
        Ok(plan) => plan,
        Err(error) => {
            return tracing::error!("the scheduler ordered a launch that names nothing: {error}");
        }
    };
    let Some(inbox) = admit(node, &plan) else { return };
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let ending = match Box::pin(start_keeper(&node, &plan, spec)).await {
            Ok(supervisor) => supervisor.run(inbox).await,
            Err(refusal) => {
                Ending::reported(Outcome { refusal: Some(refusal), ..Outcome::default() })
            }
        };
        Box::pin(finish::record(&node, &plan, ending)).await;
    });
}

async fn start_keeper<'a>(
    node: &'a Arc<Node>,
    plan: &'a Plan,
    spec: v1::ContainerSpec,
) -> Result<Supervisor<'a>, Refusal> {
    let whitelist = node.config.containers.env_whitelist.iter();
    let inherited = whitelist.filter_map(|name| Some((name.clone(), env::var_os(name)?))).collect();
    let task = Task {
        environment: environment::build(plan, &spec, &node.name, node.state.path(), inherited),
        command: spec.command.into_iter().map(ByteBuf::from).collect(),
        stdin: spec.stdin,
        grace: plan.settings.grace.0,
        term_first: plan.settings.term_first,
        timeout: plan.settings.timeout,
        log_limit: plan.settings.log_limit_bytes,
    };
    let planned = plan.clone();
    let files = node.on_disk(move |state| open_files(state, planned, &task)).await;
    let files = files
        .doing(format_args!("make the container's files in {}", node.state.path().display()))?;

    let cwd = (!spec.cwd.is_empty()).then(|| OsString::from_vec(spec.cwd));
    let request = Request::Launch(Launch {
        container: plan.container,
        user: plan.user.clone(),
        limits: plan.limits,
        cwd,
    });
    let cgroup =
        node.ask_executor(request, &files.0.descriptors()).await.map_err(Refusal::setup)?;
    Ok(Supervisor::new(node, plan, cgroup, Some(files.1), Journal::default()))
}

/// Also connects, so that even a keeper that is quickly done is heard.
fn open_files(
    state: &Dir,
    plan: Plan,
    task: &Task,
) -> io::Result<(KeeperFiles, super::supervise::KeeperChannel)> {
    let container = plan.container;
    let create = |path| File::options().append(true).create(true).mode(0o600).open(state.at(path));
    let journal = create(dirs::journal(container))?;
    Entry::Planned(Box::new(plan)).append_to(&journal)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o711)
        .create(state.at(dirs::application_logs(container.application)))?;
    let stdout = create(dirs::output(container, v1::OutputStream::Stdout))?;
    let stderr = create(dirs::output(container, v1::OutputStream::Stderr))?;

    let mut encoded = Vec::new();
    ciborium::into_writer(task, &mut encoded).map_err(io::Error::other)?;
    let mut task = File::from(memfd_create(c"task", MFdFlags::MFD_CLOEXEC)?);
    task.write_all(&encoded)?;
    task.rewind()?;

    let socket = state.at(dirs::keeper_socket(container));
    let listener = Listener::bind(&socket)?;
    Ok((KeeperFiles { listener, task, journal, stdout, stderr }, Channel::connect(&socket)?))
}

/// Takes over every container that has a journal. It runs before the scheduler hears from us.
pub async fn adopt_all(node: &Arc<Node>) -> OsResult<()> {
    let action = format!("read {}", node.state.path().join(dirs::PRIVATE).display());
    for entry in fs::read_dir(node.state.at(dirs::PRIVATE)).doing(&action)? {
        let name = entry.doing(&action)?.file_name();
        if let Some(container) = name.to_str().and_then(|name| name.parse().ok()) {
            adopt(node, container).await;
        }
    }
    Ok(())
}

async fn adopt(node: &Arc<Node>, container: ContainerId) {
    // In this order, a keeper that does not answer has already written all that it ever will.
    let keeper = Channel::connect(&node.state.at(dirs::keeper_socket(container))).ok();
    let mut journal =
        Journal::parse(&fs::read(node.state.at(dirs::journal(container))).unwrap_or_default());
    let Some(plan) = journal.plan.take() else { return finish::forget(&node.state, container) };

    // Either the last agent died between its record and its tidying, or before anything ran, and
    // then the scheduler will ask again.
    let records = || {
        Archive::new(&node.state.at(".")).of_application(container.application).unwrap_or_default()
    };
    let never_ran = keeper.is_none() && !journal.started && journal.outcome.is_none();
    if never_ran
        || keeper.is_none() && records().iter().any(|sealed| sealed.record.container == container)
    {
        finish::release(node, &plan, !node.registry.holds(container.application)).await;
        return finish::forget(&node.state, container);
    }

    let Some(inbox) = admit(node, &plan) else { return };
    let cgroup = node.ask_executor(Request::Adopt { container, limits: plan.limits }, &[]).await;
    let cgroup =
        cgroup.inspect_err(|error| tracing::error!(%container, "{error}")).unwrap_or_default();
    tracing::info!(%container, "adopted");
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let ending = Supervisor::new(&node, &plan, cgroup, keeper, journal).run(inbox).await;
        Box::pin(finish::record(&node, &plan, ending)).await;
    });
}
