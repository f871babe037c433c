//! Reads the audit into a report of usage, a page at a time, so that a caller who leaves ends it.

use std::sync::Arc;

use heddle_proto::{
    queue::is_within,
    v1::{self, UsageKey},
};
use tokio::sync::Semaphore;

use super::{Result, Service, invalid, stopping};
use crate::{access::Caller, store::Cursor, usage::Ledger};

/// Each report holds a ledger and keeps a thread busy. Others wait their turn.
static REPORTS: Semaphore = Semaphore::const_new(2);

impl Service {
    pub(super) async fn add_up_usage(
        &self,
        caller: &Caller,
        asked: v1::ReportUsageRequest,
    ) -> Result<v1::ReportUsageResponse> {
        let by: Vec<_> = asked.by().filter(|&key| key != UsageKey::Unspecified).collect();
        if by.len() != asked.by.len() {
            return Err(invalid("this scheduler adds usage up only by user, queue and name"));
        }
        let v1::ReportUsageRequest { since_micros, until_micros, user, queue, name, .. } = asked;
        let mut filter =
            v1::RecordFilter { since_micros, until_micros, user, name, ..Default::default() };
        caller.narrow(&mut filter)?;
        // What has ended may have been in a queue that is no more.
        let path = self.hub.inspect(|it| it.rm().path_of(&queue).ok().map(String::from));
        let queue = if queue.is_empty() { "root".into() } else { path.unwrap_or(queue) };

        let _turn = REPORTS.acquire().await.map_err(stopping)?;
        self.hub.settled().await?;
        let wanted = Arc::new((filter, queue));
        let (mut ledger, mut next) = (Ledger::new(&by), Some(Cursor::default()));
        while let Some(cursor) = next {
            let wanted = Arc::clone(&wanted);
            let page = self.read(move |store| {
                let (filter, queue) = &*wanted;
                let next = store.query(filter)?.visit(cursor, |record| {
                    if is_within(&record.job.queue, queue) {
                        ledger.enter(record);
                    }
                })?;
                Ok((ledger, next))
            });
            (ledger, next) = page.await?;
        }
        Ok(ledger.close())
    }
}
