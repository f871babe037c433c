//! The random steps of a simulation.

use heddle_proto::Span;

use super::*;

impl World {
    pub fn step(&mut self) {
        let n = self.rng.usize(..self.machines.len());
        let live: Vec<_> = self.disk.live().map(|it| it.id).collect();
        let application = self.rng.choice(live);
        match self.rng.u8(..if self.favours_graphs { 125 } else { 108 }) {
            0..10 => self.submit(),
            10..25 => application.into_iter().for_each(|id| self.serve(id)),
            25..40 => {
                let most = self.rng.usize(1..12);
                self.commit(most);
            }
            40..55 => self.exchange(n),
            55..68 => {
                for id in self.machines[n].held.keys().copied().collect::<Vec<_>>() {
                    let fails = self.rng.u8(..12) == 0;
                    if self.rng.bool() {
                        self.machines[n].work(id, fails, &mut self.history, &self.disk);
                    }
                }
            }
            68..74 if self.machines[n].stream.is_none() => self.dial(n),
            68..82 => self.round(),
            82..89 => {
                let millis = [50, 200, 200, 1500][self.rng.usize(..4)];
                self.pass(millis);
            }
            108.. => self.busy_spell(n),
            _ => self.fault(n, application),
        }
        self.audit_the_indexes();
    }

    /// Lets graphs get somewhere, and may then take a node's partitions from them.
    fn busy_spell(&mut self, n: usize) {
        self.submit();
        (0..self.rng.u8(1..5)).for_each(|_| self.round());
        if self.rng.bool() {
            self.machines[n].say(Report::Holding(Vec::new()));
        }
    }

    fn fault(&mut self, n: usize, application: Option<ApplicationId>) {
        let name = node(self.machines[n].name);
        match (self.rng.u8(..16), application) {
            (0 | 1, _) => self.restart(),
            (2, _) => self.hang_up(n),
            (kind @ (3 | 4), _) => {
                self.hang_up(n);
                self.machines[n].restart(kind == 4);
            }
            (5 | 6, _) => {
                self.machines[n].partitioned ^= true;
                let millis = self.rng.u64(..5000);
                self.pass(millis);
            }
            (7, _) => {
                let partitioned = self.rng.u8(..3) == 0;
                self.machines
                    .iter_mut()
                    .skip(1)
                    .for_each(|machine| machine.partitioned = partitioned);
            }
            (8, _) => {
                let machine = &mut self.machines[n];
                machine.unhealthy ^= true;
                machine.say(health(machine.unhealthy));
            }
            (9, _) => {
                let timeout = Some(Span::secs(1)).filter(|_| self.rng.bool());
                self.handle(Event::Drain { node: name, by: user("root"), timeout });
            }
            (10, _) => drop(self.handle(Event::Resume(name))),
            (11, _) => {
                self.settings ^= 1;
                assert!(self.handle(Event::Reconfigure(SETTINGS[self.settings].clone())));
            }
            (12, Some(id)) => drop(self.handle(Event::Kill(id, user_kill()))),
            (13, Some(id)) => drop(self.handle(Event::CancelTasks(id, vec![1, 4, 400]))),
            (14, Some(id)) => drop(self.deserted.insert(id)),
            (15, Some(id)) => self.close_master(id),
            _ => {}
        }
    }

    /// Puts everything right, and lets it all run to its end.
    pub fn heal(&mut self) {
        self.is_calm = true;
        for n in 0..self.machines.len() {
            let machine = &mut self.machines[n];
            (machine.partitioned, machine.unhealthy) = (false, false);
            machine.say(health(false));
            let name = node(machine.name);
            self.handle(Event::Resume(name));
        }
        for _ in 0..1000 {
            for n in 0..self.machines.len() {
                if self.machines[n].stream.is_none() {
                    self.dial(n);
                }
            }
            self.round();
            self.audit_the_indexes();
            let is_idle = |it: &Machine| it.held.is_empty() && it.outbox.is_empty();
            if self.cluster.applications.is_empty() && self.machines.iter().all(is_idle) {
                return self.commit(usize::MAX);
            }
            self.pass(300);
        }
        let left = self.cluster.live_applications().map(|it| self.cluster.describe(it));
        panic!("these never ended: {:#?}", left.collect::<Vec<_>>());
    }

    /// Everything that can move does, once and without fault.
    fn round(&mut self) {
        for id in self.disk.live().map(|it| it.id).collect::<Vec<_>>() {
            self.serve(id);
        }
        for n in 0..self.machines.len() {
            self.commit(usize::MAX);
            self.exchange(n);
            for id in self.machines[n].held.keys().copied().collect::<Vec<_>>() {
                self.machines[n].work(id, false, &mut self.history, &self.disk);
            }
        }
    }
}
