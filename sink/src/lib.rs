//! The sink: it stores events, receipts and dead letters, and keeps the stats.
//!
//! Every row follows from the records and carries a stamp that does too. A record that is handled twice, even by two
//! workers at once, therefore changes nothing.

mod books;
mod events;
mod janitor;
mod offsets;
mod outcomes;

use std::time::Duration;

use hookmill_catalog::{Catalog, Snapshot};
use hookmill_proto::{DeadLetter, Receipt};
use hookmill_queue::{Group, Outage, Run, Stage, Topic, readable};
use hookmill_store::{Changes, Store};

use crate::books::Books;
pub use crate::janitor::Janitor;

pub struct SinkStage {
    store: Store,
    catalog: Catalog,
    books: Books,
}

/// One batch on its way to the store.
struct Flush<'a> {
    store: &'a Store,
    snapshot: &'a Snapshot,
    books: &'a mut Books,
    changes: Changes,
    /// Some row may have been removed before, so the write has to be checked.
    restores: bool,
}

impl SinkStage {
    pub fn new(store: Store, catalog: Catalog) -> Self {
        Self { store, catalog, books: Books::default() }
    }
}

impl Stage for SinkStage {
    const GROUP: Group = Group::Sink;
    const BUSY_INTERVAL: Duration = Duration::from_millis(200);

    async fn handle(&mut self, batch: &[Run]) -> Result<(), Outage> {
        // Taken out, so that a batch that fails leaves no half-kept books behind.
        let mut books = std::mem::take(&mut self.books).continued_with(batch);
        // The latest catalog, so that a write made after `data-delete` lands in the new generation.
        let snapshot = self.catalog.refresh().await?;
        let mut flush = Flush {
            store: &self.store,
            snapshot: &snapshot,
            books: &mut books,
            changes: self.store.changes(),
            restores: false,
        };
        let runs_of = |topic| batch.iter().filter(move |run| run.topic == topic);
        flush.add_events(runs_of(Topic::Events)).await?;
        flush.add_outcomes(runs_of(Topic::Outcomes)).await?;
        flush.add_bodies(runs_of(Topic::DeadLetters))?;

        let Flush { mut changes, restores, .. } = flush;
        books.settle(&self.store, &mut changes).await?;
        if restores {
            self.store.restore(changes).await?
        } else {
            self.store.apply(changes).await?
        }
        self.books = books;
        Ok(())
    }

    fn setbacks(&self) -> tokio::sync::watch::Receiver<()> {
        self.store.setbacks()
    }
}

impl Flush<'_> {
    /// Only the body is taken from a dead letter. Whether it is open follows from the outcomes, which are in order.
    fn add_bodies<'a>(&mut self, runs: impl Iterator<Item = &'a Run>) -> Result<(), Outage> {
        for run in runs {
            for record in &run.records {
                if let Some(DeadLetter { delivery: Some(delivery), .. }) = readable(run, record)?
                    && let Some(receipt) = Receipt::from_bytes(&delivery.receipt)
                    && let Some(scope) =
                        self.snapshot.scope_at(delivery.app_id, &delivery.channel, delivery.received_at)
                {
                    self.changes.put_body(scope, receipt, &delivery);
                }
            }
        }
        Ok(())
    }
}
