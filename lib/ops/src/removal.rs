//! Removing the rows of scopes that no longer exist, because their app, channel or data was deleted.

use hookmill_model::Scope;
use hookmill_queue::Group;

use crate::{Ops, Result};

impl Ops {
    /// Removes the scopes' rows from the store. If this is interrupted, a sink finishes the removal.
    pub async fn remove_abandoned(&self, scopes: Vec<Scope>) -> Result<()> {
        if scopes.is_empty() {
            return Ok(());
        }
        self.catalog.refresh_with_cuts(&self.queue).await?;
        // A batch that began before the deletion would write rows after their removal.
        if self.queue.workers(Group::Sink).await? > 0 {
            self.drain(Group::Sink).await?;
        }
        for scope in scopes {
            self.store.purge(scope).await?;
        }
        self.scrub().await
    }

    /// Leaves no copy of deleted data in the embedded back end's files, and shrinks them.
    pub async fn scrub(&self) -> Result<()> {
        Ok(self.catalog.scrub(&self.queue).await?)
    }
}
