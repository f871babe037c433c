mod book;
mod faults;
mod jobs;
mod keeper;
mod sessions;
mod world;

use heddle_proto::v1;

use keeper::{Deed, Script};

const QUICK: Script = |_, _, _| Deed::Takes(1000);

fn slots(slots: u32) -> v1::JobOptions {
    v1::JobOptions { slots, ..Default::default() }
}

fn with_variable(name: &str, value: &str) -> v1::ContainerSpec {
    let environment = vec![v1::Variable { name: name.into(), value: value.into() }];
    v1::ContainerSpec { environment, ..Default::default() }
}

fn tallies(tallies: &[v1::Tally]) -> Vec<(&str, u64)> {
    tallies.iter().map(|tally| (&*tally.what, tally.count)).collect()
}
