//! How a test is registered: where it runs, what it needs, and whether it may have company.

use std::{env, panic, thread};

use heddle_tests::host::{in_vm, which};
use libtest_mimic::{Completion, Trial};
use nix::unistd::geteuid;

/// `case!(test)`, or `case!(test, values)` for one run with each value.
macro_rules! case {
    ($test:ident) => {
        $crate::case::Case::new(module_path!()).with(stringify!($test).into(), $test)
    };
    ($test:ident, $values:expr) => {
        $values.into_iter().fold($crate::case::Case::new(module_path!()), |case, value| {
            let name = format!("{}::{value:?}", stringify!($test));
            case.with(name.to_lowercase().replace('"', ""), move || $test(value))
        })
    };
}

type Body = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Case {
    topic: &'static str,
    runs: Vec<(String, Body)>,
    program: Option<&'static str>,
    pub alone: bool,
}

impl Case {
    pub fn new(module: &'static str) -> Self {
        Self { topic: module.trim_start_matches("e2e::"), ..Self::default() }
    }

    pub fn with(mut self, name: String, body: impl FnOnce() + Send + 'static) -> Self {
        self.runs.push((format!("{}::{name}", self.topic), Box::new(body)));
        self
    }

    /// For a test that bounds time or overshoot, or presses or changes the whole machine.
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub fn vm_only(self) -> Self {
        if in_vm() { self } else { Self::default() }
    }

    pub fn host_only(self) -> Self {
        if in_vm() { Self::default() } else { self }
    }

    /// For a test of what a kernel may lack, and a later one never loses. The host has a new one.
    pub fn old_vm(self) -> Self {
        self.unless_share("new")
    }

    /// For a test that needs systemd or full mode, but no kernel in particular.
    pub fn new_vm(self) -> Self {
        self.unless_share("old")
    }

    /// Two VMs that run together are each told their share. One by itself runs every test.
    fn unless_share(self, share: &str) -> Self {
        let is_left_out = env::var("HEDDLE_TEST_SHARE").is_ok_and(|ours| ours == share);
        if is_left_out { Self::default() } else { self }
    }

    pub fn needs(self, program: &'static str) -> Self {
        Self { program: Some(program), ..self }
    }

    pub fn into_trials(self) -> impl Iterator<Item = Trial> {
        self.runs.into_iter().map(move |(name, body)| {
            Trial::ignorable_test(name.clone(), move || {
                if let Some(need) = unmet_need(self.program) {
                    return Ok(Completion::ignored_with(format!("skipped: needs {need}")));
                }
                // The thread's name labels the panic, and the logs that follow it.
                let outcome = thread::Builder::new().name(name).spawn(body)?.join();
                outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
                Ok(Completion::Completed)
            })
            .with_kind(if self.alone { "alone" } else { "" })
        })
    }
}

fn unmet_need(program: Option<&'static str>) -> Option<&'static str> {
    if geteuid().is_root() { program.filter(|name| which(name).is_none()) } else { Some("root") }
}
