//! The flags of every command that runs tasks in warm containers.

use clap::value_parser;
use heddle_proto::{Bytes, v1};

use super::values;

#[derive(clap::Args)]
#[group(skip)]
pub struct Reuse {
    /// The most tasks at once [default: as many as there is room for]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// Give every task a fresh container
    #[arg(long)]
    no_reuse: bool,
    /// Retire a container after so many tasks [default: no limit]
    #[arg(long, value_name = "N", allow_hyphen_values = true, conflicts_with = "no_reuse")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    tasks_per_container: Option<u32>,
    /// Use the warm containers of this session, by id or name [default: containers of its own]
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// Share one queue and one rank with the session's other jobs of this group [default: none]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// CMD is a worker: it starts once in each container, and is given item after item
    #[arg(long)]
    worker: bool,
    /// How often a task that fails is tried again [default: 0]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    pub retries: Option<u32>,
    /// Try a task that is killed for memory again with twice as much, up to this [default: never]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    max_mem: Option<Bytes>,
    /// Never start a task twice: one that is lost with its node fails [default: it runs again]
    #[arg(long, conflicts_with_all = ["retries", "max_mem"])]
    never_rerun: bool,
}

impl Reuse {
    pub fn options(&self) -> v1::JobOptions {
        v1::JobOptions {
            session: self.session.clone().unwrap_or_default(),
            group: self.group.clone().unwrap_or_default(),
            worker: self.worker,
            slots: self.slots.unwrap_or(0),
            retries: self.retries.unwrap_or(0),
            max_memory_bytes: self.max_mem.unwrap_or_default().0,
            never_rerun: self.never_rerun,
            tasks_per_container: self.tasks_per_container.unwrap_or(self.no_reuse.into()),
            ..Default::default()
        }
    }
}
