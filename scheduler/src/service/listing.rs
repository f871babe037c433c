//! Describes applications: one in depth, or many in brief.

use heddle_proto::{
    audit::Sealed,
    v1::{self, ApplicationKind},
};

use super::{
    MAX_EXPLAINED, Result, Service, optional,
    target::{Found, unknown},
};
use crate::{
    access::Caller,
    cluster::{Application, Refusal},
};

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

impl Service {
    pub(super) fn describe(&self, application: &Application) -> v1::Application {
        self.hub.inspect(|cluster| cluster.describe(application))
    }

    pub(super) async fn explain_found(&self, found: Found) -> Result<v1::ExplainResponse> {
        let lines = |records: Vec<_>| records.into_iter().map(|it: Sealed| it.line).collect();
        let (application, named) = match found {
            Found::Application(shown, named) => (shown.borrow().application.clone(), named),
            Found::Records(records) => {
                return Ok(v1::ExplainResponse { records: lines(records), ..Default::default() });
            }
        };
        let mut containers: Vec<_> = self.hub.inspect(|cluster| match named {
            Some(id) => cluster.container(id).map(|it| cluster.status(it)).into_iter().collect(),
            None => {
                let newest = cluster.containers_of(application.id).rev().take(MAX_EXPLAINED);
                newest.map(|container| cluster.status(container)).collect()
            }
        });
        containers.reverse();
        let records = self.records(application.id, named).await?;
        containers.retain(|live| {
            records.iter().all(|ended| live.container.parse() != Ok(ended.record.container))
        });
        if let Some(named) = named.filter(|&named| application.container != Some(named))
            && containers.is_empty()
            && records.is_empty()
        {
            return Err(unknown(named));
        }
        // It may have ended while its records were read.
        let latest = self.watch_application(application.id).await?;
        let application = latest.map_or(application, |shown| shown.borrow().application.clone());
        let application = Some(self.describe(&application));
        Ok(v1::ExplainResponse { application, records: lines(records), containers })
    }

    pub(super) async fn list(
        &self,
        caller: Caller,
        mut asked: v1::ListApplicationsRequest,
    ) -> Result<Vec<v1::Application>> {
        if !asked.queue.is_empty() {
            match self.hub.inspect(|cluster| cluster.rm().path_of(&asked.queue).map(String::from)) {
                Ok(path) => asked.queue = path,
                // What has ended may have been in a queue that is no more.
                Err(_) if asked.all => {}
                Err(unknown) => return Err(Refusal::from(unknown).into()),
            }
        }
        let (before, all) = (optional(&asked.before)?, asked.all);
        let limit = page_size(asked.limit);
        let board = self.hub.board.clone();
        let wanted = move |it: &Application| caller.may_view(it) && matches(&asked, it);
        let applications = if all {
            let freshen = move |stored: Application| board.get(stored.id).unwrap_or(stored);
            let keep = move |stored| Some(freshen(stored)).filter(&wanted);
            self.read(move |store| store.applications(before, limit, keep)).await?
        } else {
            board.applications(before, limit, wanted)
        };
        Ok(applications.iter().map(|application| self.describe(application)).collect())
    }
}

pub fn page_size(asked: u32) -> usize {
    if asked == 0 { DEFAULT_PAGE } else { MAX_PAGE.min(asked as usize) }
}

fn matches(asked: &v1::ListApplicationsRequest, application: &Application) -> bool {
    let request = &application.request;
    let below_root = |queue: &str| format!("{}.", queue.strip_prefix("root.").unwrap_or(queue));
    let is_in_queue = matches!(&*asked.queue, "" | "root")
        || below_root(&request.queue).starts_with(&below_root(&asked.queue));
    is_in_queue
        && (asked.states.is_empty() || asked.states().any(|state| state == application.state()))
        && (asked.user.is_empty() || asked.user == request.user.as_str())
        && [ApplicationKind::Unspecified, request.kind.to_wire()].contains(&asked.kind())
}
