//! What a node offers: the settings, or else the machine less a reserve for the system.

use std::{num::NonZero, thread};

use heddle_proto::{Bytes, Cpus, Resources};
use procfs::{Current, Meminfo};

use crate::{
    Config,
    config::Reserve,
    error::{Context, OsError, OsResult},
};

pub fn capacity(config: &Config) -> OsResult<Resources> {
    let machine = Resources {
        memory: Bytes(Meminfo::current().doing("read /proc/meminfo")?.mem_total),
        cpus: Cpus::whole(thread::available_parallelism().map_or(1, NonZero::get) as u64),
    };
    let left = less(machine, &config.reserve);
    let (memory, cpus) = (config.memory.unwrap_or(left.memory), config.cpus.unwrap_or(left.cpus));
    if memory == Bytes(0) || cpus == Cpus(0) {
        let problem = format!("the reserve leaves nothing of this machine's {machine}");
        return Err(OsError::new("offer any capacity", problem));
    }
    Ok(Resources { memory, cpus })
}

fn less(machine: Resources, reserve: &Reserve) -> Resources {
    let usual_memory = Bytes(machine.memory.0 / 8).clamp(Bytes::mib(128), Bytes::gib(8));
    let usual_cpus = (machine.cpus.0 / Cpus::whole(8).0).min(2);
    let held_cpus = Cpus::whole(reserve.cpus.map_or(usual_cpus, u64::from));
    let memory = machine.memory.0.saturating_sub(reserve.memory.unwrap_or(usual_memory).0);
    Resources {
        memory: Bytes(memory - memory % Bytes::mib(16).0),
        cpus: Cpus(machine.cpus.0.saturating_sub(held_cpus.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_grows_with_the_machine_unless_it_is_set() {
        let size = |mib, cpus| Resources { memory: Bytes::mib(mib), cpus: Cpus::whole(cpus) };
        let usual = Reserve::default();
        assert_eq!(less(size(520, 2), &usual), size(384, 2));
        assert_eq!(less(size(16_384, 8), &usual), size(14_336, 7));
        assert_eq!(less(size(262_144, 128), &usual), size(253_952, 126));
        let set = Reserve { memory: Some(Bytes::gib(99)), cpus: Some(0) };
        assert_eq!(less(size(16_384, 8), &set), size(0, 8));
    }
}
