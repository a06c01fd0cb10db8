//! Restoring a backup into an empty namespace.
//!
//! The whole file is checked before anything is written, and the catalog is written last. Until then no app can be
//! seen, so a restore that is interrupted can be run again.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;

use foldhash::HashSet;
use hookmill_catalog::{Edit, Keyring, Snapshot};
use hookmill_model::{AppId, EventId, Receipt, Scope, Source};
use hookmill_proto::{Change, DeadLetter, Event, Outcome, Outcomes, Record, quote};
use hookmill_queue::Topic;
use hookmill_store::{Batch, EventChange, EventRun, OutcomeRun, Progress, Restorer, Writer};
use lz4_flex::frame::FrameDecoder;
use prost::Message;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Content, End, Entry, FORMAT, NAME, Tail};
use crate::{InputFile, Ops, OpsError, Result, blocking};

/// Leaves room for the largest event plus a full entry of other rows.
const MAX_ENTRY_BYTES: u64 = 256 << 20;
const LOADS_AT_ONCE: usize = 2;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Restored {
    pub apps: usize,
    /// Not counting those that were stored while the backup was made.
    pub events: u64,
}

/// The result of the first pass, which validates the whole file.
struct Checked {
    file: Box<dyn Read + Send>,
    id: u64,
    end: End,
    rewritten: HashSet<(AppId, String, EventId)>,
}

fn read_entries(file: impl Read, mut visit: impl FnMut(Content) -> Result<()>) -> Result<()> {
    let damaged = |error: io::Error| {
        OpsError::Invalid(format!("the file is cut off, damaged or no backup, so nothing was restored: {error}"))
    };
    let mut input = FrameDecoder::new(BufReader::new(file));
    loop {
        let (mut length, mut entry) = ([0; 4], Vec::new());
        input.read_exact(&mut length).map_err(damaged)?;
        let length = u64::from(u32::from_le_bytes(length)).min(MAX_ENTRY_BYTES);
        input.by_ref().take(length).read_to_end(&mut entry).map_err(damaged)?;
        let content = Entry::decode(bytes::Bytes::from(entry)).map_err(|error| damaged(error.into()))?.content;
        let content = content.ok_or_else(|| damaged(io::ErrorKind::InvalidData.into()))?;
        if matches!(content, Content::End(_)) {
            // The frame's own checksum comes last.
            io::copy(&mut input, &mut io::sink()).map_err(damaged)?;
            return visit(content);
        }
        visit(content)?;
    }
}

fn check(InputFile { mut content, path, .. }: InputFile) -> Result<Checked> {
    let failed =
        |error| OpsError::Failed(format!("could not keep the backup in a file (TMPDIR chooses the folder): {error}"));
    let mut file = path.as_ref().map_or_else(tempfile::tempfile, File::open).map_err(failed)?;
    if path.is_none() {
        io::copy(&mut content, &mut file).and_then(|_| file.rewind()).map_err(failed)?;
    }
    let (mut id, mut end, mut rewritten) = (None, End::default(), HashSet::default());
    read_entries(&file, |content| {
        match content {
            Content::Header(header) if header.format > FORMAT => {
                return Err(OpsError::Invalid("a later release made this backup: upgrade hookmill".into()));
            }
            Content::Header(header) if header.name == NAME => id = Some(header.id),
            Content::Tail(tail) if tail.topic == Topic::Events.name() => {
                let events = tail.records.into_iter().filter_map(|record| Event::read(record).ok());
                rewritten.extend(
                    events
                        .filter(|event| event.change() != Change::Insert)
                        .map(|event| (event.app_id, event.channel, event.event_id.into())),
                );
            }
            Content::End(last) => end = last,
            _ => {}
        }
        Ok(())
    })?;
    file.rewind().map_err(failed)?;
    Ok(Checked {
        file: if path.is_some() { content } else { Box::new(file) },
        id: id.ok_or_else(|| OpsError::Invalid("the file is no backup".into()))?,
        end,
        rewritten,
    })
}

fn check_empty(here: &Snapshot, saved: &Snapshot) -> hookmill_catalog::Result<()> {
    let problem = match (here.apps().next(), here.apps_ever().find(|old| saved.app(old.id).is_some())) {
        (Some(app), _) => format!(
            "a restore needs an empty namespace, and this one has the app {}: delete it, or restore elsewhere",
            quote(&app.name)
        ),
        (None, Some(old)) => {
            format!("this namespace has had the app {} before: restore into a new one", quote(&old.name))
        }
        (None, None) => return Ok(()),
    };
    Err(hookmill_catalog::CatalogError::Conflict(problem))
}

impl Ops {
    /// Restores a backup. `attribute` records in the catalog edit who made the restore.
    pub async fn restore(&self, input: InputFile, attribute: impl Fn(&mut Edit<'_>) + Sync) -> Result<Restored> {
        check_empty(&*self.catalog.refresh().await?, &Snapshot::default())?;
        let Checked { file, id, end, rewritten } = blocking(move || check(input)).await?;
        let mut keyring = Keyring::default();
        if !end.secrets_keys.is_empty() {
            keyring.add_file(&end.secrets_keys).map_err(OpsError::Invalid)?;
        }
        let saved = self.catalog.read_saved(end.catalog, keyring)?;
        check_empty(&self.snapshot(), &saved)?;
        self.catalog.rehearse(|edit| edit.restore(&saved)).await?;
        if self.store.restored_backup().await?.is_some_and(|earlier| earlier != id) {
            return Err(OpsError::Conflict(
                "this namespace holds rows of another backup: restore that one, or into a new namespace".into(),
            ));
        }
        let disconnections = self.store.disconnections();
        self.store.set_restored_backup(id).await?;

        let rewritten = rewritten
            .into_iter()
            .filter_map(|(app, channel, id)| Some((saved.app(app)?.scope(&channel)?, id.claim_key())));
        let restorer =
            Arc::new(Restorer { store: self.store.clone(), shift: end.end_offset, rewritten: rewritten.collect() });
        let (sender, entries) = mpsc::channel(1);
        let read = blocking(move || {
            read_entries(file, |content| sender.blocking_send(content).map_err(|_| OpsError::Failed("stopped".into())))
        });
        let (loaded, read) = tokio::join!(self.load(entries, &saved, &restorer), read);
        let events = loaded.and_then(|events| read.map(|()| events))?;
        for scope in Vec::from_iter(saved.apps().flat_map(|app| app.scopes())) {
            restorer.finish(scope, self.queue.partitions()).await?;
        }

        // No topic holds these rows, so they have to be on the store's disk before anyone relies on them.
        self.store.await_sync(&disconnections).await?;
        self.catalog
            .edit(|edit| {
                attribute(edit);
                check_empty(&edit.before(), &saved).and_then(|()| edit.restore(&saved))
            })
            .await?;
        Ok(Restored { apps: saved.apps().count(), events })
    }

    async fn load(
        &self,
        mut entries: mpsc::Receiver<Content>,
        saved: &Snapshot,
        restorer: &Arc<Restorer>,
    ) -> Result<u64> {
        let (mut loads, mut events, mut writer) = (JoinSet::new(), 0, Writer::new(self.store.clone()));
        while let Some(content) = entries.recv().await {
            let may_go_on = if matches!(content, Content::Rows(_)) { LOADS_AT_ONCE - 1 } else { 0 };
            while loads.len() > may_go_on
                && let Some(loaded) = loads.join_next().await
            {
                loaded.map_err(|error| OpsError::Failed(error.to_string()))??;
            }
            match content {
                // A channel may have been emptied while the backup was made.
                Content::Rows(rows) if scope_in(saved, rows.app, &rows.channel) == Some(rows.scope()) => {
                    let restorer = restorer.clone();
                    events += rows.rows.events();
                    loads.spawn(async move { restorer.load(rows.scope(), rows.rows).await });
                }
                Content::Tail(tail) => writer = writer.write(batch_of(tail, saved, restorer.shift)).await?,
                Content::History(history) => self.store.add_history(&history.entries).await?,
                Content::Header(_) | Content::Rows(_) | Content::End(_) => {}
            }
        }
        Ok(events)
    }
}

fn scope_in(saved: &Snapshot, app: AppId, channel: &str) -> Option<Scope> {
    saved.app(app)?.scope(channel)
}

fn batch_of(tail: Tail, saved: &Snapshot, shift: i64) -> Batch {
    let (mut batch, partition) = (Batch::default(), tail.partition as u16);
    let Some((first, last)) =
        tail.offsets.first().zip(tail.offsets.last()).map(|(first, last)| (first - shift, last - shift))
    else {
        return batch;
    };
    let progress = Progress { rewinds: 0, next_offset: last };
    batch.progress.extend([Source::Events(partition), Source::Deliveries(partition)].map(|source| (source, progress)));
    let records = tail.records.into_iter();
    if tail.topic == Topic::Events.name() {
        let change = |(record, offset): (_, i64)| {
            let event = Event::read(record).ok()?;
            let scope = scope_in(saved, event.app_id, &event.channel)?;
            Some(EventChange { scope, retention: saved.retention(scope.app()), offset: offset - shift, event })
        };
        batch.events.push(EventRun {
            partition,
            offsets: first..=last,
            changes: records.zip(tail.offsets).filter_map(change).collect(),
        });
    } else if tail.topic == Topic::Outcomes.name() {
        let in_scope = |outcome: Outcome| {
            let receipt = Receipt::from_bytes(&outcome.receipt)?;
            Some((
                scope_in(saved, receipt.app(), &outcome.channel)?,
                receipt,
                Outcome { offset: outcome.offset - shift, ..outcome },
            ))
        };
        batch.outcomes.extend(records.filter_map(|record| Outcomes::read(record).ok()).map(|record| OutcomeRun {
            partition,
            offsets: record.first_offset - shift..=record.last_offset - shift,
            kinds: record.kinds,
            outcomes: record.outcomes.into_iter().filter_map(in_scope).collect(),
        }));
    } else {
        batch.bodies.extend(records.filter_map(|record| {
            let delivery = DeadLetter::read(record).ok()?.delivery?;
            Some((
                scope_in(saved, delivery.app_id, &delivery.channel)?,
                Receipt::from_bytes(&delivery.receipt)?,
                delivery,
            ))
        }));
    }
    batch
}
