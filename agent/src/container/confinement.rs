//! What a container is kept from, and the devices that it has to itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use heddle_proto::{text, v1};

use super::Node;
use crate::{
    countable::Countable,
    error::{Context, OsError, OsResult},
    ipc::{
        executor::{Confinement, SECRETS, Units},
        journal::{Entry, Plan},
    },
    threads::lock,
};

type Offer = BTreeMap<String, Countable>;

#[derive(Clone, Copy)]
pub struct Role {
    pub master: bool,
    pub warm: bool,
}

pub struct Confined {
    pub confinement: Confinement,
    /// The job cannot change these.
    pub variables: Vec<(String, Vec<u8>)>,
}

pub async fn settle(
    node: &Arc<Node>,
    plan: &Plan,
    spec: &v1::ContainerSpec,
    role: Role,
    claim: &mut Claim,
) -> OsResult<Confined> {
    let offer = &node.config.resources;
    *claim = node.devices.claim(offer, &spec.counts)?;
    if !claim.units.is_empty() {
        let noted = node.note(plan.container, Entry::Devices(claim.units.clone()));
        noted.await.doing("write the container's journal")?;
    }
    let confinement = Confinement {
        no_network: spec.no_network,
        read_only: spec.read_only,
        writable: spec.writable.iter().cloned().map(OsString::from_vec).collect(),
        // A later job may bring some.
        secrets: role.warm || !spec.secrets.is_empty(),
        master: role.master,
        units: claim.units.clone(),
    };
    let mut variables = describe(offer, &claim.units);
    let bytes = |path: PathBuf| path.into_os_string().into_vec();
    if confinement.secrets {
        variables.push(("HEDDLE_SECRETS".into(), bytes(node.state.path().join(SECRETS))));
    }
    if role.master {
        let application = plan.container.application.to_string();
        variables.push(("HEDDLE_SERVER".into(), bytes(node.config.way_to_scheduler())));
        variables.push(("HEDDLE_APPLICATION".into(), application.into()));
    }
    Ok(Confined { confinement, variables })
}

/// The variables that tell a container what it holds.
fn describe(offer: &Offer, units: &Units) -> Vec<(String, Vec<u8>)> {
    let variable = |(name, held): (&String, &Vec<String>)| {
        let name = name.to_uppercase().replace('-', "_");
        (format!("HEDDLE_RESOURCE_{name}"), held.join(",").into_bytes())
    };
    let cuda = offer.get("gpu").map(|gpus| {
        let mut numbers = units.get("gpu").cloned().unwrap_or_default();
        if !gpus.devices.is_empty() {
            // CUDA numbers the devices that it can open, which are only the container's own.
            numbers = (0..numbers.len()).map(|number| number.to_string()).collect();
        }
        ("CUDA_VISIBLE_DEVICES".into(), numbers.join(",").into_bytes())
    });
    units.iter().map(variable).chain(cuda).collect()
}

/// The units that containers hold, by resource.
#[derive(Clone, Default)]
pub struct Devices(Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>);

/// One container's units, which are free again once this is dropped.
#[derive(Default)]
pub struct Claim {
    of: Devices,
    units: Units,
}

impl Devices {
    fn with_taken<T>(&self, name: &str, action: impl FnOnce(&mut BTreeSet<String>) -> T) -> T {
        let mut taken = lock(&self.0);
        action(taken.entry(name.into()).or_default())
    }

    fn claim<'a>(
        &self,
        offer: &Offer,
        counts: impl IntoIterator<Item = (&'a String, &'a u64)>,
    ) -> OsResult<Claim> {
        let mut claim = Claim { of: self.clone(), units: Units::new() };
        for (name, &count) in counts.into_iter().filter(|(_, count)| **count > 0) {
            let action = format!("give it {count} of '{}'", text::line(name));
            let all = offer.get(name).ok_or_else(|| OsError::new(&action, "the node has none"))?;
            let held = claim.units.entry(name.clone()).or_default();
            self.with_taken(name, |taken| {
                held.extend(all.units().filter(|unit| taken.insert(unit.clone())).take(count as _));
            });
            if (held.len() as u64) < count {
                return Err(OsError::new(action, format!("the node has {} free", held.len())));
            }
        }
        Ok(claim)
    }

    /// Takes back what a container held under an earlier agent.
    pub fn resume(&self, units: Units) -> Claim {
        for (name, held) in &units {
            self.with_taken(name, |taken| taken.extend(held.iter().cloned()));
        }
        Claim { of: self.clone(), units }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for (name, held) in &self.units {
            self.of.with_taken(name, |taken| held.iter().for_each(|unit| _ = taken.remove(unit)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn cuda_counts_from_zero_only_behind_a_filter() {
        let cuda = |gpus: Countable, count: u64| {
            let (offer, devices) = (Offer::from([("gpu".into(), gpus)]), Devices::default());
            let claim = |count| devices.claim(&offer, [(&"gpu".to_owned(), &count)]).unwrap();
            let (_first, second) = (claim(1), claim(count));
            String::from_utf8(describe(&offer, &second.units).pop().unwrap().1).unwrap()
        };
        let devices = ["/a", "/b", "/c"].map(PathBuf::from).into();
        assert_eq!(cuda(Countable { devices, count: 0 }, 2), "0,1");
        assert_eq!(cuda(Countable { devices: Vec::new(), count: 3 }, 2), "1,2");
        assert_eq!(cuda(Countable { devices: Vec::new(), count: 3 }, 0), "");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_unit_is_held_twice_or_lost(steps in prop::collection::vec(0..7u64, 0..40)) {
            let name = "gpu".to_owned();
            let offer = Offer::from([(name.clone(), Countable { devices: Vec::new(), count: 6 })]);
            let (mut devices, mut claims) = (Devices::default(), Vec::<Claim>::new());
            let held = |claims: &[Claim]| -> Vec<String> {
                claims.iter().flat_map(|claim| claim.units[&name].clone()).collect()
            };
            for step in steps {
                match step {
                    0 => {
                        devices = Devices::default();
                        claims = claims.iter().map(|it| devices.resume(it.units.clone())).collect();
                    }
                    1..5 => {
                        let claim = devices.claim(&offer, [(&name, &step)]).ok();
                        prop_assert_eq!(claim.is_some(), held(&claims).len() as u64 + step <= 6);
                        claims.extend(claim);
                    }
                    _ if claims.is_empty() => {}
                    _ => drop(claims.remove(step as usize % claims.len())),
                }
                prop_assert_eq!(BTreeSet::from_iter(held(&claims)).len(), held(&claims).len());
            }
        }
    }
}
