//! Ending an upgrade from format 1.

use hookmill_queue::Group;

use crate::{Ops, OpsError, Result};

impl Ops {
    pub async fn needs_upgrade(&self) -> Result<bool> {
        Ok(self.store.layout().await?.is_some_and(|layout| layout.holds_format_1()))
    }

    /// Converts the rows and the catalog, calling `report` with the number of event rows done. It is safe to interrupt,
    /// to repeat, and to run while processes of this release serve.
    pub async fn finish_upgrade(&self, mut report: impl FnMut(u64)) -> Result<()> {
        let Some(layout) = self.store.layout().await?.filter(|layout| layout.holds_format_1()) else { return Ok(()) };
        self.catalog.check_upgrade()?;
        self.check_no_older_worker().await?;
        self.store.lock_format_1_catalog().await?;
        self.store.set_converting(layout, true).await?;
        // An older worker may have started since the first check. None can start from now on.
        self.check_no_older_worker().await?;

        let (snapshot, mut rows) = (self.catalog.refresh().await?, 0);
        for scope in snapshot.apps_ever().flat_map(|app| app.scopes().chain(app.abandoned_scopes())) {
            let report = |more| {
                rows += more;
                report(rows);
            };
            self.store.upgrade_events(scope, report).await?;
        }
        // A retry is recognised as a duplicate of a copy in another partition only once that copy is stored.
        if self.queue.partitions() > 1 && self.queue.workers(Group::Sink).await? > 0 {
            self.drain(Group::Sink).await?;
        }
        self.catalog.end_upgrade().await?;
        Ok(self.store.set_converting(layout, false).await?)
    }

    async fn check_no_older_worker(&self) -> Result<()> {
        for group in Group::ALL {
            if self.queue.workers_of_format_1(group).await? > 0 {
                return Err(OpsError::Invalid(format!(
                    "a {} of the older release is still running: stop it, and run `hookmill migrate --finish` again",
                    group.name()
                )));
            }
        }
        Ok(())
    }
}
