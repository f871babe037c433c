//! Work that blocks, kept off the thread that makes the agent's decisions.

use std::{
    any::Any,
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread,
};

use heddle_proto::UserName;
use rustix::{process::setpriority_process, thread::gettid};
use tokio::{
    runtime::{Builder, Handle},
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    task::{JoinError, JoinHandle},
};

/// Shares keep users far below this. It is high so that no few of them can take every thread.
const MAX_THREADS: usize = 4096;

/// Threads for bulk transfers: one for the network, and others as they are needed. They stop when
/// this is dropped.
pub struct Workers {
    pub handle: Handle,
    _stop: oneshot::Sender<()>,
}

/// So many turns at a time for each user.
pub struct Shares {
    each: usize,
    users: Mutex<HashMap<UserName, Weak<Semaphore>>>,
}

pub type Turn = OwnedSemaphorePermit;

impl Workers {
    pub fn start(name: &str) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_THREADS)
            .thread_name(name)
            .on_thread_start(step_down)
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new().name(name.into()).spawn(move || {
            step_down();
            let _dropped = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, _stop: stop })
    }
}

/// The agent's raised priority is not for bulk work that tenants order.
fn step_down() {
    let _already_lower = setpriority_process(Some(gettid()), 0);
}

impl Shares {
    pub fn new(each: usize) -> Self {
        Self { each, users: Mutex::default() }
    }

    pub async fn turn(&self, user: &UserName) -> Turn {
        self.of(user).acquire_owned().await.expect("nobody closes a share")
    }

    fn of(&self, user: &UserName) -> Arc<Semaphore> {
        let mut users = lock(&self.users);
        users.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.each));
            users.retain(|_, share| share.strong_count() > 0);
            users.insert(user.clone(), Arc::downgrade(&share));
            share
        })
    }
}

/// Starts `work` at once, on a thread of the current runtime's. It goes on if the future is dropped.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, JoinError>> + Send {
    let task = spawn(Box::new(move || Box::new(work())));
    async move { Ok(*task.await?.downcast().expect("this is the type that went in")) }
}

/// The same, where nobody waits for the outcome.
pub fn in_background<T>(work: impl FnOnce() -> T + Send + 'static) {
    spawn(Box::new(move || {
        work();
        Box::new(())
    }));
}

/// The types are erased so that tokio's task is compiled once, and not for each caller.
fn spawn(work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>) -> JoinHandle<Box<dyn Any + Send>> {
    tokio::task::spawn_blocking(work)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
