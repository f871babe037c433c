//! An agent with no container gives back the memory that its last ones made it use.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{container::Registry, sys::process::shrink};

/// Longer than it takes to clear up after a container.
const QUIET: Duration = Duration::from_secs(5);

pub async fn shrink_when_idle(registry: Arc<Registry>) {
    loop {
        let mut events = registry.events();
        sleep(QUIET).await;
        if events.is_empty() {
            if registry.count() == 0 {
                shrink();
            }
            let _anything = events.recv().await;
        }
    }
}
