//! Whether the node should be given work, and which of its directories that work may use.

mod config;
mod disk;
mod policy;
mod script;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

pub use config::Settings;
use disk::Inspector;
use heddle_proto::{daemon::Dir, v1};
use policy::{Condition, Pool, Reading};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    dirs::{Disk, Disks},
    threads::{blocking, lock},
};

/// However many errors ask for a check, the next one waits this long.
const REST: Duration = Duration::from_millis(100);

pub struct Health {
    settings: Settings,
    condition: Mutex<Condition>,
    report: watch::Sender<v1::Health>,
    doubt: Notify,
    checked: Notify,
}

impl Health {
    /// Checks the directories once before it returns.
    pub fn start(disks: Arc<Disks>, state: PathBuf, settings: &Settings) -> Arc<Self> {
        let pool = |kind, dirs: &[Dir]| Pool::new(kind, dirs.iter().map(|dir| dir.path().into()));
        let (local, logs) = (pool("local", &disks.local), pool("log", &disks.logs));
        let health = Arc::new(Self {
            settings: settings.clone(),
            condition: Mutex::new(Condition { local, logs, state: None, script: None }),
            report: watch::Sender::default(),
            doubt: Notify::new(),
            checked: Notify::new(),
        });
        let mut inspector = Inspector::new(disks);
        health.observe(inspector.read(), disk::fault_of_state(&state));
        tokio::spawn(Arc::clone(&health).watch_disks(inspector, state.into()));
        if let Some(script) = settings.script.clone() {
            tokio::spawn(Arc::clone(&health).watch_script(script));
        }
        health
    }

    /// The good local directory whose turn it is. `None` if too few are good.
    pub fn next_local(&self) -> Option<Disk> {
        lock(&self.condition).local.next(&self.settings)
    }

    /// The same for log directories.
    pub fn next_log(&self) -> Option<Disk> {
        lock(&self.condition).logs.next(&self.settings)
    }

    pub fn report(&self) -> watch::Receiver<v1::Health> {
        self.report.subscribe()
    }

    /// Tells the scheduler that this node is on its way out.
    pub fn leave(&self) {
        self.report.send_modify(|report| report.leaving = true);
    }

    /// For whoever meets an I/O error.
    pub fn check_soon(&self) {
        self.doubt.notify_one();
    }

    /// The same, and returns once the report says what was found.
    pub async fn check(&self) {
        let checked = self.checked.notified();
        self.check_soon();
        checked.await;
    }

    async fn watch_disks(self: Arc<Self>, mut inspector: Inspector, state: Arc<Path>) {
        loop {
            let _ = timeout(self.settings.disk_interval.0, self.doubt.notified()).await;
            let state = Arc::clone(&state);
            let check =
                blocking(move || (inspector.read(), disk::fault_of_state(&state), inspector));
            let Ok((readings, fault, same)) = check.await else { return };
            inspector = same;
            self.observe(readings, fault);
            self.checked.notify_waiters();
            sleep(REST).await;
        }
    }

    async fn watch_script(self: Arc<Self>, script: PathBuf) {
        let Settings { script_args, script_interval, script_timeout, .. } = &self.settings;
        loop {
            let finding = script::run(&script, script_args, *script_timeout).await;
            self.update(|condition| condition.script = finding);
            sleep(script_interval.0).await;
        }
    }

    fn observe(&self, readings: Vec<Reading>, state: Option<String>) {
        let mut readings = readings.into_iter();
        self.update(|condition| {
            condition.state = state;
            condition.local.observe(&self.settings, &mut readings);
            condition.logs.observe(&self.settings, &mut readings);
        });
    }

    fn update(&self, change: impl FnOnce(&mut Condition)) {
        let mut condition = lock(&self.condition);
        change(&mut condition);
        let leaving = self.report.borrow().leaving;
        let report = v1::Health { leaving, ..condition.report(&self.settings) };
        if report == *self.report.borrow() {
            return;
        }
        match (report.unhealthy, report.report.as_str()) {
            (false, "") => tracing::info!("the node is healthy, with every directory in service"),
            (false, why) => tracing::warn!("out of service: {why}"),
            (true, why) => tracing::error!("the node is unhealthy, and takes no work: {why}"),
        }
        self.report.send_replace(report);
    }
}
