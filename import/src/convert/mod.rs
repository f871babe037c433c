//! Takes settings from the ledger and writes Heddle's. `table` has those that map one to one, and
//! `leftovers` those that map to nothing. The other modules have those that depend on one another.

mod capacity;
mod cluster;
mod conversion;
mod fair;
mod leftovers;
mod mappings;
mod node;
mod queues;
mod reuse;
mod shares;
mod table;

use conversion::Conversion;

use crate::{
    Environment, Error, File, Import,
    read::{Given, Input},
    values::one_of,
};

#[derive(Clone, Copy, PartialEq)]
enum Scheduler {
    Capacity,
    Fair,
}

pub fn convert(input: Input, environment: Environment) -> Result<Import, Error> {
    let Input { ledger, given, fair_queues, fair_rules } = input;
    let mut c = Conversion::new(ledger, given, environment);
    if given.site {
        table::apply(&mut c, File::Scheduler, table::SCHEDULER);
        table::apply(&mut c, File::Agent, table::AGENT);
        cluster::convert(&mut c);
        node::convert(&mut c);
    }
    if given.tez {
        table::apply(&mut c, File::Scheduler, table::TEZ);
        reuse::convert(&mut c);
    }
    if given.executor {
        table::apply(&mut c, File::Executor, table::EXECUTOR);
    }
    if given.site || given.capacity || given.fair {
        if !given.site {
            c.warn("no yarn-site.xml was given, so containers have YARN's default sizes");
        }
        let scheduler = choose_scheduler(&mut c);
        cluster::sizes(&mut c, scheduler);
        match scheduler {
            Scheduler::Capacity => capacity::convert(&mut c)?,
            Scheduler::Fair => fair::convert(&mut c, &fair_queues, &fair_rules)?,
        }
        leftovers::explain_unused(&mut c, scheduler);
    }
    leftovers::explain(&mut c);
    Ok(c.finish())
}

/// The one that YARN would run. But the Capacity Scheduler cannot start without its file, so the
/// other's alone is taken as meant.
fn choose_scheduler(c: &mut Conversion) -> Scheduler {
    let classes = [("CapacityScheduler", Scheduler::Capacity), ("FairScheduler", Scheduler::Fair)];
    let named = c.get("rm.scheduler.class", one_of(&classes));
    let Given { capacity, fair, .. } = c.given;
    let chosen = match named.as_ref().map(|it| it.value) {
        Some(Scheduler::Fair) => Scheduler::Fair,
        _ if fair && !capacity => Scheduler::Fair,
        _ => Scheduler::Capacity,
    };
    match named {
        Some(named) if named.value == chosen => {
            c.spare(&named.from, "it chose which queues to import")
        }
        Some(named) => c.refuse(&named.from, "only the Fair Scheduler's queues were given"),
        None => {}
    }
    match chosen {
        Scheduler::Capacity if fair => c.warn("the Fair Scheduler's file is not in use"),
        Scheduler::Capacity if !capacity => {
            c.warn("no queues were given, so there is only `default`")
        }
        Scheduler::Fair if !fair => {
            c.warn("the Fair Scheduler is in use, but its file was not given")
        }
        _ => {}
    }
    chosen
}
