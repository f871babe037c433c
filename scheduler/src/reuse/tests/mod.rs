mod book;
mod faults;
mod graphs;
mod jobs;
mod keeper;
mod losses;
mod random_graphs;
mod sessions;
mod shuffle;
mod starving;
mod stragglers;
mod world;

use heddle_proto::v1;

use keeper::{Deed, Script};

use super::{Policy, Session};

const QUICK: Script = |_, _, _| Deed::Takes(1000);

fn slots(slots: u32) -> v1::JobOptions {
    v1::JobOptions { slots, ..Default::default() }
}

fn holding(min_held: usize) -> Session {
    Session { policy: Policy { min_held, ..Policy::default() }, ..Session::default() }
}

fn with_variable(name: &str, value: &str) -> v1::ContainerSpec {
    let environment = vec![v1::Variable { name: name.into(), value: value.into() }];
    v1::ContainerSpec { environment, ..Default::default() }
}

fn tallies(tallies: &[v1::Tally]) -> Vec<(&str, u64)> {
    tallies.iter().map(|tally| (&*tally.what, tally.count)).collect()
}
