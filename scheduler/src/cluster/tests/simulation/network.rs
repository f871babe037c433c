//! Streams that open, break and deliver late or twice, and the time in which they do.

use std::time::Duration;

use super::*;

impl World {
    pub fn tell(&mut self, n: usize, report: Report) {
        self.handle(Event::Node(node(self.machines[n].name), report));
    }

    pub fn dial(&mut self, n: usize) {
        if !self.machines[n].partitioned {
            let rack = format!("rack{}", n % 2);
            self.tell(
                n,
                Report::Register(v1::Register { rack, ..registration(self.machines[n].capacity) }),
            );
            self.commit(usize::MAX);
            self.streams += 1;
            self.machines[n].open(self.streams, &self.disk);
        }
    }

    pub fn hang_up(&mut self, n: usize) {
        let is_noticed = self.machines[n].stream.is_some() && !self.machines[n].partitioned;
        self.machines[n].cut();
        if is_noticed {
            self.tell(n, Report::Disconnected);
        }
    }

    pub fn close_master(&mut self, id: ApplicationId) {
        let Some(stream) = self.listening.remove(&id) else { return };
        self.masters
            .values_mut()
            .filter(|it| it.stream == Some(stream))
            .for_each(|it| it.stream = None);
        self.handle(Event::MasterLeft(id));
    }

    /// Delivers some of what is on its way to and from a node. Some of it arrives twice.
    pub fn exchange(&mut self, n: usize) {
        let most = if self.is_calm { usize::MAX } else { self.rng.usize(1..12) };
        for _ in 0..if self.machines[n].partitioned { 0 } else { most } {
            let (order, report) =
                (self.machines[n].inbox.pop_front(), self.machines[n].outbox.pop_front());
            if order.is_none() && report.is_none() {
                return;
            }
            let twice = !self.is_calm && self.rng.u8(..8) == 0;
            let (machine, is_repeatable) =
                (&mut self.machines[n], matches!(order, Some(Order::Launch(_) | Order::Stop(_))));
            machine.inbox.extend(order.clone().filter(|_| twice && is_repeatable));
            order.into_iter().for_each(|order| machine.obey(order));
            machine.outbox.extend(match &report {
                Some(Report::Record(sealed)) if twice => Some(Report::Record(sealed.clone())),
                Some(Report::Tasks(news)) if twice && !news.recalled => {
                    Some(Report::Tasks(news.clone()))
                }
                _ => None,
            });
            report.into_iter().for_each(|report| self.tell(n, report));
        }
    }

    pub fn pass(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            let second = self.now.0 / 1_000_000;
            self.now = end.min(self.now + self.cluster.next_tick().max(Duration::from_millis(50)));
            self.handle(Event::Tick);
            if self.now.0 / 1_000_000 == second {
                continue;
            }
            for n in 0..self.machines.len() {
                if self.machines[n].stream.is_some() && !self.machines[n].partitioned {
                    self.tell(n, Report::Heartbeat);
                }
            }
            let attended =
                self.disk.live().filter(|it| it.request.leased && !self.deserted.contains(&it.id));
            for id in attended.map(|it| it.id).collect::<Vec<_>>() {
                self.handle(Event::Renew(id));
            }
        }
    }
}
