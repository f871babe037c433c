//! Gets a container's resources from the cache, and says how far that has come.

use std::{collections::HashSet, ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

use heddle_proto::{Cause, resource, text, v1};
use tokio::{sync::watch, time::sleep};

use super::Node;
use crate::{
    dirs::Disk,
    error::shown,
    ipc::{journal::Plan, keeper::Decision},
    localize::{Lease, Request},
};

/// Cache hits are over sooner than this, and so cost the scheduler no message.
const FIRST_REPORT: Duration = Duration::from_millis(20);
const REPORT_GAP: Duration = Duration::from_millis(200);

/// One lease for each resource, in order. It may be dropped at any moment.
pub async fn localize(
    node: &Node,
    plan: &Plan,
    disk: Disk,
    spec: &v1::ContainerSpec,
) -> Result<Vec<Lease>, Decision> {
    check_names(spec.local_resources.iter().map(|resource| &resource.name))?;
    let request = Request {
        container: plan.container,
        user: plan.user.clone(),
        disk,
        resources: &spec.local_resources,
        credentials: &spec.credentials,
    };
    let (progress, mut latest) = watch::channel(v1::Localization::default());
    let publish = |state: v1::ContainerState, localization| {
        node.registry.update(plan.container, |status| {
            (status.state, status.localization) = (state.into(), localization);
        });
    };
    let mut reported = false;
    let report = async {
        sleep(FIRST_REPORT).await;
        reported = true;
        loop {
            publish(v1::ContainerState::Localizing, Some(*latest.borrow_and_update()));
            sleep(REPORT_GAP).await;
            let _ = latest.changed().await;
        }
    };
    let acquire = node.cache.acquire(request, |now| {
        progress.send_if_modified(|last| std::mem::replace(last, now) != now);
    });
    let leases = tokio::select! {
        biased;
        leases = acquire => leases.map_err(failed)?,
        never = report => never,
    };
    if reported {
        publish(v1::ContainerState::Starting, None);
    }
    Ok(leases)
}

pub fn failed(reason: impl ToString) -> Decision {
    let reason = text::line(&text::shorten(&reason.to_string(), 2000));
    Decision::by_agent(Cause::LocalizationFailed, reason)
}

pub fn check_names<'a>(names: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<(), Decision> {
    let mut taken = HashSet::new();
    names.into_iter().try_for_each(|name| {
        let fault = match resource::check_name(name) {
            Ok(()) if taken.insert(name) => return Ok(()),
            Ok(()) => "another resource has that name".into(),
            Err(fault) => fault.to_string(),
        };
        Err(failed(format!("cannot name a resource '{}': {fault}", shown(OsStr::from_bytes(name)))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_plain_free_and_used_once() {
        let check = |names: &[&str]| {
            check_names(names.iter().map(|&name| name.into()).collect::<Vec<_>>().iter())
        };
        assert_eq!(check(&["a b", "it's", "50%:#", "данные", "...", "A B"]), Ok(()));
        for name in ["", ".", "..", "a/b", "a/", "/a", "a/.", "a\0", "tmp", "launch_container.sh"] {
            assert!(check(&[name]).is_err(), "{name}");
        }
        assert!(check(&["a", "b", "a"]).unwrap_err().rule.contains("'a': another resource"));
    }
}
