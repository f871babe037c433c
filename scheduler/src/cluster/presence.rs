//! What follows when a node falls silent.
//!
//! After `node_timeout` it is lost, unless most nodes are silent too. Its containers are then
//! given up, but for those that nobody would replace or is waiting on. Both of these reprieves last
//! until it has been silent for the longer `node_patience`.

use std::time::Duration;

use heddle_proto::{Cause, NodeName, Span};

use super::{Cluster, Kind, Output, Verdict, nodes::Presence, timers::Timer};

/// Among fewer nodes than this, silence says nothing about the network.
const FEW: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Silence {
    /// When it began, on the timers' clock.
    since: Duration,
    /// It has lasted half of `node_timeout`, so several heartbeats have been missed.
    pub is_long: bool,
    /// The last look at it found an outage.
    excused: bool,
}

impl Cluster {
    /// A heartbeat moves no timer: the timer finds out for itself when it goes off.
    pub(super) fn note_sign_of_life(&mut self, name: &NodeName) {
        let fresh = Silence { since: self.timers.awake(), ..Silence::default() };
        match self.nodes.get_mut(name) {
            Some(node) if !node.silence.is_long => node.silence = fresh,
            _ => self.change_node(name, |node| node.silence = fresh),
        }
    }

    /// Gives a node its whole time to be heard from.
    pub(super) fn listen_for(&mut self, name: &NodeName) {
        self.note_sign_of_life(name);
        self.timers.set(Timer::Silence(name.clone()), self.config.node_timeout.0 / 2);
    }

    /// Whether most nodes are silent together, which points to the network and not to them.
    pub fn is_in_outage(&self) -> bool {
        self.census.members >= FEW && self.census.silent * 2 > self.census.members
    }

    pub(super) fn weigh_silence(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get(name) else { return };
        let (timeout, patience) = (self.config.node_timeout.0, self.config.patience().0);
        let (silent, excused) = (self.timers.awake() - node.silence.since, node.silence.excused);
        let next_look = match node.presence {
            Presence::Left => return,
            _ if silent < timeout / 2 => timeout / 2,
            _ if silent < timeout => {
                self.change_node(name, |node| node.silence.is_long = true);
                timeout
            }
            _ if silent >= patience => return self.lose(name, Span(patience), false),
            Presence::Lost => patience,
            // When an outage ends, the last nodes to dial again get time for it.
            _ if self.is_in_outage() || excused => {
                let excused = self.is_in_outage();
                self.change_node(name, |node| {
                    (node.silence.is_long, node.silence.excused) = (true, excused);
                });
                patience.min(silent + timeout / 2)
            }
            _ => {
                self.lose(name, Span(timeout), true);
                patience
            }
        };
        self.timers.set(Timer::Silence(name.clone()), next_look - silent);
    }

    fn lose(&mut self, name: &NodeName, silent: Span, is_patient: bool) {
        if self.nodes.get(name).is_some_and(|node| node.presence != Presence::Lost) {
            self.cut_off(name);
            self.change_node(name, |node| node.presence = Presence::Lost);
            self.effects.outputs.push(Output::Dismiss(name.clone()));
        }
        self.forget_strays(name, |_| true);
        for id in self.containers_on(name) {
            let is_detached = self.application(id.application).is_some_and(|it| {
                it.request.kind == Kind::Container && !it.request.leased && it.outcome.is_none()
            });
            let is_stopping = self.container(id).is_some_and(|it| it.stop.is_some());
            if !is_patient || !is_detached || is_stopping {
                let rule = format!("{name} was silent for {silent}");
                self.give_up(id, Verdict::new(Cause::NodeLost, rule));
            }
        }
    }
}
