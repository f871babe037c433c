//! Which directories are in service, and whether the node is healthy. Nothing here does I/O.

use std::path::PathBuf;

use heddle_proto::{Bytes, v1};

use super::Settings;
use crate::dirs::Disk;

/// What a look at a directory found.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// `available` leaves out the blocks that are reserved for root.
    Writable {
        used: Bytes,
        available: Bytes,
    },
    /// It has run out of blocks, inodes or quota.
    NoRoom,
    Failed(String),
}

/// Why a directory is out of service, in words that follow its name.
#[derive(Clone, Debug, PartialEq)]
enum Fault {
    Full(String),
    Broken(String),
}

/// As `df` shows it: a share of what an unprivileged user can fill, rounded up.
fn percent_full(used: Bytes, available: Bytes) -> u128 {
    (u128::from(used.0) * 100).div_ceil((used + available).0.max(1).into()).max(1)
}

fn judge(settings: &Settings, before: Option<&Fault>, reading: Reading) -> Option<Fault> {
    let (used, available) = match reading {
        Reading::Writable { used, available } => (used, available),
        Reading::NoRoom => return Some(Fault::Full("has no room for another file".into())),
        Reading::Failed(why) => return Some(Fault::Broken(why)),
    };
    let was_full = matches!(before, Some(Fault::Full(_)));
    let (most, most_key) = match settings.resume_disk_percent {
        Some(resume) if was_full => (resume, "resume_disk_percent"),
        _ => (settings.max_disk_percent, "max_disk_percent"),
    };
    let (least, least_key) = match settings.resume_free_space {
        Some(resume) if was_full => (resume, "resume_free_space"),
        _ => (settings.min_free_space, "min_free_space"),
    };
    let percent = percent_full(used, available);
    let (state, remedy) = if percent > most.into() {
        (format!("is {percent}% full"), format!("raise health.{most_key} from {most}"))
    } else if available < least {
        (format!("has {available} free"), format!("lower health.{least_key} from {least}"))
    } else {
        return None;
    };
    Some(Fault::Full(format!("{state} (free some space, or {remedy} in the node's settings)")))
}

/// The directories of one kind.
pub struct Pool {
    kind: &'static str,
    dirs: Vec<(PathBuf, Option<Fault>)>,
    turn: usize,
}

impl Pool {
    pub fn new(kind: &'static str, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { kind, dirs: paths.into_iter().map(|path| (path, None)).collect(), turn: 0 }
    }

    /// Takes one reading for each directory, in order.
    pub fn observe(&mut self, settings: &Settings, readings: impl IntoIterator<Item = Reading>) {
        for ((_, fault), reading) in self.dirs.iter_mut().zip(readings) {
            *fault = judge(settings, fault.as_ref(), reading);
        }
    }

    /// The good directory whose turn it is, unless too few are good.
    pub fn next(&mut self, settings: &Settings) -> Option<Disk> {
        let count = self.dirs.len();
        let mut ring = (self.turn..self.turn + count).map(|index| index % count);
        let chosen = ring.find(|&index| self.dirs[index].1.is_none())?;
        self.turn = chosen + 1;
        self.suffices(settings).then_some(Disk(chosen))
    }

    fn suffices(&self, settings: &Settings) -> bool {
        let good = self.dirs.iter().filter(|(_, fault)| fault.is_none()).count();
        good > 0 && good as f64 / self.dirs.len() as f64 >= settings.min_good_fraction
    }

    fn faults(&self) -> impl Iterator<Item = (String, &str)> {
        self.dirs.iter().filter_map(|(path, fault)| {
            let (Fault::Full(why) | Fault::Broken(why)) = fault.as_ref()?;
            Some((format!("{} directory {}", self.kind, path.display()), why.as_str()))
        })
    }
}

pub struct Condition {
    pub local: Pool,
    pub logs: Pool,
    /// Why no container's journal could be written.
    pub state: Option<String>,
    /// What the health script found wrong.
    pub script: Option<String>,
}

impl Condition {
    pub fn report(&self, settings: &Settings) -> v1::Health {
        let faults: Vec<_> = self.local.faults().chain(self.logs.faults()).collect();
        // Directories often share a disk, and so a fault.
        let alike = faults.chunk_by(|(_, one), (_, other)| one == other).map(|alike| {
            let ((first, why), others) = (&alike[0], &alike[1..]);
            let others = others.iter().map(|(name, _)| format!(", likewise {name}"));
            format!("{first} {why}{}", others.collect::<String>())
        });
        let disks_suffice = self.local.suffices(settings) && self.logs.suffices(settings);
        let others = self.script.iter().chain(&self.state).cloned();
        v1::Health {
            unhealthy: self.script.is_some() || self.state.is_some() || !disks_suffice,
            report: others.chain(alike).collect::<Vec<_>>().join("; "),
            leaving: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn full(percent: u64) -> Reading {
        Reading::Writable { used: Bytes::gib(percent), available: Bytes::gib(100 - percent) }
    }

    fn pool(kind: &'static str, percents: &[u64]) -> Pool {
        let mut pool = Pool::new(kind, (0..percents.len()).map(|n| format!("/d{n}").into()));
        pool.observe(&Settings::default(), percents.iter().copied().map(full));
        pool
    }

    #[test]
    fn a_limit_of_nothing_makes_it_full_and_lifting_that_restores_it() {
        let lifted = Settings { max_disk_percent: 100, ..Settings::default() };
        for strict in [
            Settings { max_disk_percent: 0, ..Settings::default() },
            Settings { min_free_space: Bytes::gib(101), ..Settings::default() },
        ] {
            let fault = judge(&strict, None, full(0));
            assert!(matches!(fault, Some(Fault::Full(_))), "{fault:?}");
            assert_eq!(judge(&lifted, fault.as_ref(), full(99)), None);
        }
    }

    #[test]
    fn a_broken_directory_is_not_full_and_needs_no_watermark() {
        let settings = Settings { resume_disk_percent: Some(50), ..Settings::default() };
        let fault = judge(&settings, None, Reading::Failed("is read-only".into()));
        assert_eq!(fault, Some(Fault::Broken("is read-only".into())));
        assert_eq!(judge(&settings, fault.as_ref(), full(80)), None);
    }

    #[test]
    fn a_full_directory_returns_only_below_the_watermark() {
        for settings in [
            Settings { resume_disk_percent: Some(80), ..Settings::default() },
            Settings { resume_free_space: Some(Bytes::gib(20)), ..Settings::default() },
        ] {
            let mut fault = None;
            let in_service = [85, 90, 91, 85, 81, 80, 85].map(|percent| {
                fault = judge(&settings, fault.as_ref(), full(percent));
                fault.is_none()
            });
            assert_eq!(in_service, [true, true, false, false, false, true, true]);
        }
    }

    #[test]
    fn the_report_names_the_directory_and_the_setting() {
        let report = |local: &[u64], script: Option<&str>| {
            let (local, logs) = (pool("local", local), pool("log", &[10]));
            Condition { local, logs, state: None, script: script.map(String::from) }
                .report(&Settings::default())
        };
        assert_eq!(report(&[10], None), v1::Health::default());
        let laptop = report(&[91], None);
        assert!(laptop.unhealthy);
        assert_eq!(
            laptop.report,
            "local directory /d0 is 91% full (free some space, or raise health.max_disk_percent \
             from 90 in the node's settings)"
        );
        let quarter = report(&[95, 95, 95, 10], None);
        assert!(!quarter.unhealthy && quarter.report.contains("/d2"), "{quarter:?}");
        assert!(report(&[95, 95, 95, 95, 10], None).unhealthy);
        assert!(report(&[10], Some("ERROR")).unhealthy);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_good_directory_gets_one_turn_in_a_round(percents in prop::collection::vec(85..=100u64, 1..9)) {
            let mut pool = pool("local", &percents);
            let good: Vec<_> = (0..percents.len()).filter(|&n| percents[n] <= 90).collect();
            let turns: Vec<_> = (0..2 * good.len().max(1)).filter_map(|_| Some(pool.next(&Settings::default())?.0)).collect();
            prop_assert_eq!(turns, if 4 * good.len() >= percents.len() { good.repeat(2) } else { Vec::new() });
        }
    }
}
