//! A command line and its environment, as the keeper is to run them.

use heddle_proto::v1;

use super::{Node, environment, seat::Seat, shell};
use crate::{
    dirs,
    error::OsResult,
    ipc::{journal::Plan, keeper::Program},
};

/// What `spec` runs, with exactly its own environment.
pub fn of(node: &Node, plan: &Plan, seat: Seat, spec: &v1::ContainerSpec) -> OsResult<Program> {
    let whitelist = node.config.containers.env_whitelist.iter();
    let inherited = whitelist.filter_map(|name| Some((name.clone(), std::env::var_os(name)?)));
    let placement = seat.placement(&node.disks);
    let environment = environment::build(plan, spec, &node.name, &placement, inherited.collect())?;
    let mut command = spec.command.clone();
    if spec.shell {
        if plan.warm.as_ref().is_some_and(|warm| !warm.has_worker) {
            command = vec![shell::refer_to_item(&command.join(&b' '))];
        }
        command = shell::command(&command, &placement.logs.join(dirs::logs(plan.container)))?;
    }
    Ok(Program { command: command.into_iter().map(Into::into).collect(), environment })
}
