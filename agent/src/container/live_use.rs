//! What containers use at present. A keeper looks only when somebody asks, and at a bounded rate
//! however many do.

use std::time::Duration;

use heddle_proto::v1;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Handle, Node};
use crate::ipc::keeper::{Glance, Order};

/// A sighting that is younger than this answers the next asker too.
const FRESH: Duration = Duration::from_secs(1);
/// The least and the most time over which CPU use is taken.
const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_millis(1500);

/// Askers take turns, so that each finds the last one's sightings.
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Copy)]
pub struct Sighting {
    heard: Instant,
    glance: Glance,
    millicpus: Option<u64>,
}

impl Sighting {
    pub fn after(last: Option<Self>, glance: Glance) -> Self {
        let rate = |last: Self| match glance.at.since(last.glance.at) {
            span if span < SHORTEST / 2 => last.millicpus,
            span if span > LONGEST => None,
            span => {
                let used = glance.cpu_micros?.checked_sub(last.glance.cpu_micros?)?;
                Some(used.saturating_mul(1000) / span.as_micros() as u64)
            }
        };
        Self { heard: Instant::now(), glance, millicpus: last.and_then(rate) }
    }

    fn will_do(&self) -> bool {
        let lacks_rate = self.glance.cpu_micros.is_some() && self.millicpus.is_none();
        self.heard.elapsed() < FRESH && !lacks_rate
    }
}

pub async fn measure(node: &Node, wanted: v1::Measure) -> v1::Measurements {
    let deadline = Instant::now() + PATIENCE;
    let _turn = timeout_at(deadline, TURN.acquire()).await;
    let mut looks = JoinSet::new();
    for id in wanted.containers {
        let handle = id.parse().ok().and_then(|container| node.registry.handle(container));
        let Some(mut handle) = handle else { continue };
        looks.spawn(async move {
            let _ = timeout_at(deadline, refresh(&mut handle)).await;
            let sighting = handle.progress.borrow().sighting;
            let Sighting { glance, millicpus, .. } =
                sighting.filter(|it| it.heard.elapsed() < FRESH + PATIENCE)?;
            Some((id, v1::Measurement { memory_bytes: glance.memory.0, millicpus }))
        });
    }
    v1::Measurements { containers: looks.join_all().await.into_iter().flatten().collect() }
}

/// A rate takes two sightings.
async fn refresh(handle: &mut Handle) -> Option<()> {
    loop {
        let last = handle.progress.borrow().sighting;
        match last {
            Some(last) if last.will_do() => return Some(()),
            Some(last) => sleep_until(last.heard + SHORTEST).await,
            None => {}
        }
        handle.orders.send(Order::Glance).await.ok()?;
        let heard = |sighting: Option<Sighting>| sighting.map(|it| it.heard);
        handle.progress.wait_for(|now| heard(now.sighting) != heard(last)).await.ok()?;
    }
}

#[cfg(test)]
mod tests {
    use heddle_proto::{Bytes, Timestamp};

    use super::*;

    #[test]
    fn a_rate_needs_two_sightings_neither_too_close_nor_too_far_apart() {
        let mut last = None;
        for (at_millis, cpu_millis, rate) in [
            (0, 7000, None),
            (500, 7250, Some(500)),
            (501, 7255, Some(500)),
            (1501, 9255, Some(2000)),
            (60_000, 9999, None),
        ] {
            let (at, cpu_micros) = (Timestamp(at_millis * 1000), Some(cpu_millis * 1000));
            let sighting = Sighting::after(last, Glance { at, memory: Bytes(0), cpu_micros });
            assert_eq!(sighting.millicpus, rate, "at {at_millis}");
            last = Some(sighting);
        }
    }
}
