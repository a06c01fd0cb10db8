//! Reading and appending to the catalog's log, and keeping the log and the store's mirror in sync.

use hookmill_model::Scope;
use hookmill_proto::{CatalogEdit, FORMAT, Record, Unreadable};
use hookmill_queue::{Outgoing, Position, PublishMode, QueueError, Topic};

use crate::{Catalog, Edit, Namespace, Result, Snapshot};

impl Catalog {
    /// Returns a newer snapshot, or None if `current` is up to date.
    pub(crate) async fn read_newer(&self, current: &Snapshot) -> Result<Option<Snapshot>> {
        let end = self.log_end().await?;
        if end > 0 {
            return if end == current.log_offset { Ok(None) } else { self.read_log(current, end).await.map(Some) };
        }
        let Some(stored) = self.read_store(current).await? else { return Ok(None) };
        // An upgrade may have finished during that read and removed entries from the store, so check the log again.
        match self.log_end().await? {
            0 => Ok(Some(stored)),
            end => self.read_log(current, end).await.map(Some),
        }
    }

    async fn log_end(&self) -> Result<i64> {
        Ok(self.0.log.offsets(&[Topic::Catalog], Position::End).await?[0])
    }

    async fn read_log(&self, current: &Snapshot, end: i64) -> Result<Snapshot> {
        let mut snapshot = if (1..end).contains(&current.log_offset) { current.clone() } else { Snapshot::default() };
        let mut reader = self.0.log.read(Topic::Catalog, &[snapshot.log_offset], &[end]).await?;
        while let Some(batch) = reader.next_batch().await? {
            for record in batch.into_iter().flat_map(|run| run.records) {
                match CatalogEdit::read(record.payload) {
                    Ok(edit) if edit.expected_revision == snapshot.revision => snapshot.apply(edit, &self.0.keyring),
                    Ok(_) | Err(Unreadable::Foreign) => {}
                    Err(newer @ Unreadable::Newer(_)) => {
                        return Err(QueueError::Misconfigured(newer.to_string()).into());
                    }
                }
            }
        }
        snapshot.log_offset = end;
        Ok(snapshot)
    }

    /// Reads the store's mirror, or else its format 1 catalog. Returns None if the store has nothing newer than
    /// `current`.
    pub(crate) async fn read_store(&self, current: &Snapshot) -> Result<Option<Snapshot>> {
        if current.revision > 0 && current.is_from_store() {
            return Ok(None);
        }
        match self.0.store.mirrored_catalog().await? {
            Some(mirror) => Ok(Some(Snapshot::of(mirror, &self.0.keyring))),
            None => self.read_format_1(current).await,
        }
    }

    /// Publishes an edit. Returns whether it took effect, which it does not if another edit came first.
    pub(crate) async fn append(&self, edit: CatalogEdit) -> Result<bool> {
        let edit = CatalogEdit { format: FORMAT, id: rand::random(), ..edit };
        self.0.log.publish(vec![Outgoing::new(Topic::Catalog, 0, &edit)], PublishMode::Prompt).await?;
        Ok(self.refresh().await?.has_applied(edit.id))
    }

    /// Begins the log of a new namespace, unless another process has.
    pub async fn create(&self, partitions: u16) -> Result<()> {
        let mut edit = Edit::new(Default::default(), &self.0.keyring, self.0.clock.now());
        edit.set_namespace(Namespace { id: rand::random(), partitions, ..Namespace::default() });
        if let Some(record) = edit.into_record().filter(|_| self.snapshot().revision == 0) {
            self.append(record).await?;
        }
        Ok(())
    }

    /// Purges again the deleted data that a store restored from an old copy may hold, and that the catalog no longer
    /// lists.
    async fn purge_what_the_store_missed(&self, latest: &Snapshot) -> Result<()> {
        let Some(mirror) = self.0.store.mirrored_catalog().await? else { return Ok(()) };
        let is_forgotten = |scope: &Scope| {
            latest.apps.get(&scope.app()).is_some_and(|app| {
                app.channels.get(scope.channel()).is_some_and(|channel| channel.generation > scope.generation())
                    && app.abandoned_scopes().all(|listed| listed != *scope)
            })
        };
        let mirror = Snapshot::of(mirror, &self.0.keyring);
        for scope in Vec::from_iter(
            mirror.apps_ever().flat_map(|app| app.scopes().chain(app.abandoned_scopes())).filter(is_forgotten),
        ) {
            self.0.store.purge(scope).await?;
            self.0.store.scrub().await?;
        }
        Ok(())
    }

    /// Updates the mirror from the log. If the log is behind, it has lost edits and gets them back from the mirror.
    pub async fn reconcile(&self) -> Result<()> {
        // Read the mirror before the log, or a concurrent edit could make the log seem to be behind.
        let mirrored = self.0.store.mirrored_revision().await?.unwrap_or(0);
        if mirrored == self.snapshot().logged_revision() {
            return Ok(());
        }
        let snapshot = self.refresh().await?;
        let logged = snapshot.logged_revision();
        if mirrored < logged {
            if mirrored + 1 < logged {
                self.purge_what_the_store_missed(&snapshot).await?;
            }
            self.0.store.add_history(&snapshot.history_after(mirrored)).await?;
            self.0.store.mirror_catalog(&snapshot.as_one_edit()).await?;
        } else if mirrored > logged
            && let Some(mirror) = self.0.store.mirrored_catalog().await?
        {
            tracing::warn!(logged, mirrored, "the catalog's topic has lost edits, which the store gives back");
            self.append(CatalogEdit { expected_revision: logged, ..mirror }).await?;
        }
        Ok(())
    }
}
