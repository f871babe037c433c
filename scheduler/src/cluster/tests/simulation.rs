//! Drives the core with random work and faults, and audits its books after every step.

use std::collections::BTreeSet;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

const NODES: [(&str, u64, u64); 3] = [("a", 256, 2), ("b", 1000, 1), ("c", 512, 4)];

#[derive(Clone, Debug)]
enum Step {
    Submit { mib: u64, cpus: u64, leased: bool },
    Kill(Index),
    Pass(u64),
    Restart,
    On(usize, Act),
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Join,
    Disconnect,
    Reboot,
    /// Carry out the oldest order.
    Obey,
    /// Start the oldest container that is localizing.
    Start,
    Finish,
    SetUnhealthy(bool),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Act::{Disconnect, Finish, Join, Obey, Reboot, SetUnhealthy, Start};
    let mut acts = vec![Join, Join, Disconnect, Reboot, Obey, Obey, Obey, Obey, Finish, Finish];
    acts.extend([Start, Start, SetUnhealthy(true), SetUnhealthy(false)]);
    let step = prop_oneof![
        6 => (0..600u64, 0..3u64, any::<bool>())
            .prop_map(|(mib, cpus, leased)| Step::Submit { mib, cpus, leased }),
        2 => any::<Index>().prop_map(Step::Kill),
        2 => (1..20u64).prop_map(Step::Pass),
        1 => Just(Step::Restart),
        22 => (0..NODES.len(), prop::sample::select(acts)).prop_map(|(n, act)| Step::On(n, act)),
    ];
    prop::collection::vec(step, 0..150)
}

/// What is really on a node.
#[derive(Default)]
struct Machine {
    connected: bool,
    unhealthy: bool,
    held: BTreeMap<ContainerId, Resources>,
    unsent_records: Vec<ContainerId>,
}

struct World {
    bench: Bench,
    machines: [Machine; 3],
    reported_started: BTreeSet<ContainerId>,
}

impl World {
    fn step(&mut self, step: Step) {
        let placed: BTreeMap<_, _> = self.placements().collect();
        match step {
            Step::Submit { mib, cpus, leased } => drop(self.bench.submit(size(mib, cpus), leased)),
            Step::Kill(pick) if !self.bench.stored.is_empty() => {
                let known: Vec<_> = self.bench.stored.keys().copied().collect();
                self.bench.kill(*pick.get(&known));
            }
            Step::Kill(_) => {}
            Step::Pass(seconds) => self.bench.pass(seconds),
            Step::Restart => self.bench.restart(),
            Step::On(n, act) => self.act(n, act),
        }
        for (n, (name, ..)) in NODES.iter().enumerate() {
            if !self.bench.cluster.is_connected(&node(name)) {
                self.cut(n);
            }
        }
        for (id, n) in self.placements() {
            let is_new = placed.get(&id) != Some(&n);
            assert!(!(is_new && self.machines[n].unhealthy), "{id} went to an unhealthy node");
        }
        self.audit();
    }

    fn placements(&self) -> impl Iterator<Item = (ContainerId, usize)> {
        self.bench.stored.iter().filter_map(|(&id, application)| {
            let on = application.node()?.as_str();
            Some((id, NODES.iter().position(|(name, ..)| *name == on)?))
        })
    }

    fn cut(&mut self, n: usize) {
        self.machines[n].connected = false;
        self.bench.orders.retain(|(to, _)| to.as_str() != NODES[n].0);
    }

    fn act(&mut self, n: usize, act: Act) {
        let (name, mib, cpus) = NODES[n];
        match act {
            Act::Join => {
                self.cut(n);
                let machine = &mut self.machines[n];
                machine.connected = true;
                self.bench.register(name, size(mib, cpus));
                self.bench.report(name, health(machine.unhealthy));
                machine.unsent_records.drain(..).for_each(|id| self.bench.finish(name, id));
                let held = machine.held.iter().map(|(&id, &size)| {
                    let started = self.reported_started.contains(&id);
                    if started { running(id, size) } else { localizing(id, size, 1) }
                });
                self.bench.report(name, Report::Inventory(held.collect()));
            }
            Act::Disconnect => self.bench.report(name, Report::Disconnected),
            Act::Reboot => {
                self.machines[n].held.clear();
                self.bench.report(name, Report::Disconnected);
            }
            Act::Obey => self.obey(n),
            Act::Start => self.start(n),
            Act::SetUnhealthy(unhealthy) => {
                self.machines[n].unhealthy = unhealthy;
                self.bench.report(name, health(unhealthy));
            }
            Act::Finish => {
                let oldest = self.machines[n].held.keys().next().copied();
                oldest.into_iter().for_each(|id| self.finish(n, id));
            }
        }
    }

    fn obey(&mut self, n: usize) {
        let (name, mib, cpus) = NODES[n];
        let Some(next) = self.bench.orders.iter().position(|(to, _)| to.as_str() == name) else {
            return;
        };
        match self.bench.orders.remove(next).1 {
            Kind::Launch(launch) => {
                let (id, granted) =
                    (launch.container.parse().unwrap(), launch.spec.unwrap().resources);
                assert!(!self.reported_started.contains(&id), "{id} was started twice");
                let is_held = self.machines.iter().any(|machine| machine.held.contains_key(&id));
                assert!(!is_held, "{id} is on a node already");
                self.machines[n].held.insert(id, granted.into());
                assert!(
                    total(&self.machines[n].held).fits_in(size(mib, cpus)),
                    "{name} is overrun"
                );
                self.bench.report(name, Report::Status(localizing(id, granted.into(), 0)));
            }
            Kind::Stop(stop) => self.finish(n, stop.container.parse().unwrap()),
            order => panic!("{order:?}"),
        }
    }

    fn start(&mut self, n: usize) {
        let Machine { connected: true, held, .. } = &self.machines[n] else { return };
        if let Some((&id, &size)) = held.iter().find(|(id, _)| !self.reported_started.contains(id))
        {
            self.reported_started.insert(id);
            self.bench.report(NODES[n].0, Report::Status(running(id, size)));
        }
    }

    fn finish(&mut self, n: usize, id: ContainerId) {
        let machine = &mut self.machines[n];
        match machine.held.remove(&id) {
            Some(_) if machine.connected => self.bench.finish(NODES[n].0, id),
            Some(_) => machine.unsent_records.push(id),
            None => {}
        }
    }

    fn audit(&self) {
        let Cluster { rm, applications, holdings, uploads, .. } = &self.bench.cluster;
        for ((name, mib, cpus), machine) in NODES.into_iter().zip(&self.machines) {
            let room = rm.room(&node(name));
            assert_eq!(room.allocated, total(&room.bookings));
            assert!(room.allocated.fits_in(size(mib, cpus)), "{name} is overcommitted");
            for id in room.bookings.keys() {
                let placed = applications.get(&id.application).and_then(|it| it.application.node());
                let is_stray = machine.held.contains_key(id) || !machine.connected;
                assert!(placed.map_or(is_stray, |on| on.as_str() == name), "{id} leaked");
            }
        }
        for Live { application, .. } in applications.values() {
            match application.node() {
                Some(on) => {
                    assert_eq!(rm.room(on).bookings[&application.container], application.size)
                }
                None => assert!(rm.waiting_for(application.size).is_some(), "it waits for nothing"),
            }
        }
        let mut named = Uploads::default();
        applications.values().for_each(|it| named.hold(it.application.request.submitter, &it.spec));
        assert_eq!(*uploads, named);
        assert_eq!(self.bench.ends.len() + applications.len(), self.bench.stored.len());
        assert!(!applications.is_empty() || holdings.values().all(|it| *it == Holdings::default()));
    }
}

fn total(sizes: &BTreeMap<ContainerId, Resources>) -> Resources {
    sizes.values().fold(Resources::default(), |sum, &size| sum + size)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_books_balance_and_every_application_ends_once(steps in steps()) {
        let (machines, reported_started) = Default::default();
        let mut world = World { bench: Bench::new(), machines, reported_started };
        steps.into_iter().for_each(|step| world.step(step));

        // With the faults over, all that is left waiting is what no node could hold.
        for n in 0..NODES.len() {
            world.step(Step::On(n, Act::SetUnhealthy(false)));
            world.step(Step::On(n, Act::Join));
        }
        while !world.bench.orders.is_empty() || world.machines.iter().any(|it| !it.held.is_empty()) {
            for n in 0..NODES.len() {
                world.step(Step::On(n, Act::Obey));
                world.step(Step::On(n, Act::Finish));
            }
        }
        for Live { application, .. } in world.bench.cluster.applications.values() {
            prop_assert!(world.bench.cluster.rm.check(application.request.asked).is_err());
        }
    }
}
