//! The feed: every change to a channel's events, in the order in which it was stored.
//!
//! Events from before an upgrade or a restore have no journal. They come first, by their own time.

mod cursor;
mod news;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use hookmill_model::json::{Object, write_text};
use hookmill_model::{AppId, Millis, Scope};
use hookmill_queue::{Group, SinkMetadata, Topic};
use hookmill_store::{JournalEntry, Journaled};
use tokio::time::{Instant, timeout_at};

pub use self::cursor::FeedCursor;
pub(crate) use self::news::Waiters;
use crate::{EventFilter, Found, Ops, OpsError, Result};

/// The batch size for reading events: the initial one, used until their size is known, and the maximum.
const EVENTS_PER_READ: (usize, usize) = (32, 2048);
/// A waiting reader polls this often even if it is not woken. It uses `HELD_UP_LOOK` while a row is missing.
const IDLE_LOOK: Duration = Duration::from_secs(20);
const HELD_UP_LOOK: Duration = Duration::from_millis(100);

pub struct FeedChange {
    pub event_id: String,
    /// The whole change, as users get it.
    pub json: Bytes,
    /// The offset on the events topic, or -1 for an event that has no journal entry.
    pub offset: i64,
    /// Distinguishes this change from other changes to the same event.
    pub version: i64,
    pub stored_at: Millis,
    event: Option<Bytes>,
}

impl FeedChange {
    /// Returns the event's JSON as `export` writes it, or None for a deletion.
    pub fn event(&self) -> Option<&Bytes> {
        self.event.as_ref()
    }

    /// Whether the event's name is in `names`. An empty list matches everything, and a deletion always matches.
    pub fn is_named_one_of(&self, names: &[String]) -> bool {
        let name = |json: &Bytes| {
            Some(Object::parse(str::from_utf8(json).ok()?).ok()?.required_text("event").ok()?.into_owned())
        };
        names.is_empty() || self.event.as_ref().is_none_or(|json| name(json).is_some_and(|name| names.contains(&name)))
    }
}

/// What has been read of one partition's journal.
#[derive(Clone, Default)]
struct Lane {
    entries: VecDeque<JournalEntry>,
    /// `read` is the offset that reading has reached, and `end` is the journal's last known end.
    read: i64,
    end: i64,
}

pub struct Feed {
    ops: Ops,
    scope: Scope,
    cursor: FeedCursor,
    lanes: Vec<Lane>,
    events_per_read: usize,
    is_held_up: bool,
}

impl Ops {
    /// `from` is a cursor, `now`, or None for the start.
    pub async fn feed(&self, app: AppId, channel: &str, from: Option<&str>) -> Result<Feed> {
        let (snapshot, (scope, _)) = (self.snapshot(), self.live_scope(app, channel));
        if snapshot.is_upgrading() {
            return Err(OpsError::Invalid(
                "an upgrade is under way: the feed begins after `hookmill migrate --finish`".into(),
            ));
        }
        let mut cursor = FeedCursor::start(snapshot.namespace.id, scope, self.queue.partitions());
        match from {
            None => {
                cursor.is_before_journal =
                    snapshot.namespace.upgraded_at.is_some() || self.store.restored_backup().await?.is_some()
            }
            Some("now") => self
                .store
                .journal_ends(scope)
                .await?
                .into_iter()
                .for_each(|(at, end)| cursor.offsets[usize::from(at)] = end),
            Some(text) => {
                cursor = cursor.read_like(text).map_err(|problem| OpsError::Invalid(format!("the cursor {problem}")))?
            }
        }
        let lanes = cursor.offsets.iter().map(|offset| Lane { read: *offset, ..Lane::default() }).collect();
        Ok(Feed { ops: self.clone(), scope, cursor, lanes, events_per_read: EVENTS_PER_READ.0, is_held_up: false })
    }

    /// For each partition of the events topic, the offset before which no sink will write again.
    async fn synced_offsets(&self) -> Result<Vec<i64>> {
        let checkpoints = self.queue.checkpoints(Group::Sink).await?;
        Ok(checkpoints
            .iter()
            .filter(|it| it.partition.0 == Topic::Events)
            .map(|it| SinkMetadata::of(it).synced)
            .collect())
    }

    fn change_of(&self, entry: &JournalEntry, found: Option<Found>) -> Result<FeedChange> {
        let kind = if found.is_none() {
            "delete"
        } else if entry.is_replacement {
            "replace"
        } else {
            "insert"
        };
        let event_id = match &found {
            Some(found) => found.id()?,
            None => entry.deleted_id.clone(),
        };
        let mut json = Vec::with_capacity(found.as_ref().map_or(0, |found| found.json.len()) + 320);
        ["{\"change\":\"", kind, "\",\"eventId\":"].iter().for_each(|part| json.extend_from_slice(part.as_bytes()));
        write_text(&mut json, &event_id);
        let mut event = None;
        if let Some(found) = &found {
            json.extend_from_slice(b",\"event\":");
            event = Some(json.len()..json.len() + found.json.len());
            json.extend_from_slice(&found.json);
            json.extend_from_slice(b",\"origin\":");
            serde_json::to_writer(&mut json, &self.origin_of(found)?).expect("plain data");
        }
        json.push(b'}');
        let json = Bytes::from(json);
        Ok(FeedChange {
            event_id,
            event: event.map(|span| json.slice(span)),
            json,
            offset: entry.offset,
            version: entry.version,
            stored_at: entry.written_at,
        })
    }
}

impl Feed {
    /// Returns the cursor after the changes returned so far. After an error, reopen the feed from the previous cursor.
    pub fn cursor(&self) -> &FeedCursor {
        &self.cursor
    }

    /// Whether the last read stopped at a row that is still to be written.
    pub fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Returns up to `most` changes and about `bytes` bytes, waiting until `deadline` if there are none yet.
    pub async fn next(&mut self, most: usize, bytes: usize, deadline: Instant) -> Result<Vec<FeedChange>> {
        let mut news = (deadline > Instant::now()).then(|| self.ops.news_of(self.scope.app()));
        loop {
            let changes = self.read(most, bytes).await?;
            let Some(news) = news.as_mut().filter(|_| changes.is_empty() && Instant::now() < deadline) else {
                return Ok(changes);
            };
            let look_again = Instant::now() + if self.is_held_up { HELD_UP_LOOK } else { IDLE_LOOK };
            let _news_or_time = timeout_at(deadline.min(look_again), news.changed()).await;
        }
    }

    /// Counts the unread changes, stopping at about `most`. Some of them may turn out to be superseded.
    pub async fn backlog(mut self, most: usize) -> Result<usize> {
        self.look_at_ends().await?;
        let (mut count, passing_gaps) = (0, vec![i64::MAX; self.lanes.len()]);
        while count < most && self.lanes.iter().any(|lane| lane.read < lane.end) {
            self.fill(&passing_gaps).await?;
            count += self.lanes.iter_mut().map(|lane| std::mem::take(&mut lane.entries).len()).sum::<usize>();
        }
        Ok(count)
    }

    async fn look_at_ends(&mut self) -> Result<()> {
        let (scope, _) = self.ops.live_scope(self.scope.app(), self.scope.channel());
        if std::mem::replace(&mut self.scope, scope) != scope {
            self.forget_what_was_read();
        }
        for (partition, end) in self.ops.store.journal_ends(scope).await? {
            self.lanes[usize::from(partition)].end = end;
        }
        Ok(())
    }

    fn forget_what_was_read(&mut self) {
        self.lanes = self.cursor.offsets.iter().map(|offset| Lane { read: *offset, ..Lane::default() }).collect();
    }

    /// Refills the empty lanes from the journal. Returns whether any of them stopped at a gap.
    async fn fill(&mut self, synced: &[i64]) -> Result<bool> {
        let (store, scope) = (&self.ops.store, self.scope);
        let fill = |(at, lane): (usize, &mut Lane)| {
            let (offsets, synced) = (lane.read..lane.end, synced[at]);
            async move { store.journal(scope, at as u16, offsets, synced).await.map(|found| (at, found)) }
        };
        let reads = Vec::from_iter(
            self.lanes
                .iter_mut()
                .enumerate()
                .filter(|(_, lane)| lane.entries.is_empty() && lane.read < lane.end)
                .map(fill),
        );
        let mut has_gap = false;
        for (at, found) in try_join_all(reads).await? {
            let lane = &mut self.lanes[at];
            (lane.entries, lane.read) = (found.entries.into(), found.next);
            if found.has_gap {
                (lane.end, has_gap) = (lane.read, true);
            }
        }
        Ok(has_gap)
    }

    async fn read(&mut self, most: usize, bytes: usize) -> Result<Vec<FeedChange>> {
        let mut page = Page { changes: Vec::new(), most, bytes };
        if self.cursor.is_before_journal {
            self.read_unjournaled(&mut page).await?;
        }
        // Fetching the synced offsets costs a request, so it is done only if a row is missing. The journal must be read
        // again after that, since the row may have arrived in between.
        self.is_held_up = self.read_journal(&mut page, &vec![0; self.lanes.len()]).await?;
        if self.is_held_up && !page.is_full() {
            let synced = self.ops.synced_offsets().await?;
            self.is_held_up = self.read_journal(&mut page, &synced).await?;
        }
        Ok(page.changes)
    }

    async fn read_unjournaled(&mut self, page: &mut Page) -> Result<()> {
        let filter = EventFilter { after: self.cursor.row_key(), ..EventFilter::default() };
        let mut stream = self.ops.events(self.scope.app(), self.scope.channel(), filter, page.most).await?;
        let mut unjournaled = JournalEntry::default();
        while let Some(chunk) = stream.next().await? {
            for found in chunk {
                if page.is_full() {
                    return Ok(());
                }
                self.cursor.set_row_key(Some(found.row_key));
                if found.row.position()?.is_none() {
                    (unjournaled.offset, unjournaled.written_at) = (-1, found.row.received_at()?);
                    page.push(self.ops.change_of(&unjournaled, Some(found))?);
                }
            }
        }
        self.cursor.set_row_key(None);
        self.cursor.is_before_journal = false;
        Ok(())
    }

    /// Merges the lanes' entries by write time, each with its lane's index. It stops when a lane needs refilling, since
    /// the order is unknown beyond that.
    fn next_entries(&self, most: usize) -> Vec<(usize, &JournalEntry)> {
        let (mut taken, mut entries) = (vec![0; self.lanes.len()], Vec::new());
        let heads = |taken: &[usize]| {
            self.lanes
                .iter()
                .enumerate()
                .filter_map(|(at, lane)| Some((lane.entries.get(taken[at])?.written_at, at)))
                .min()
        };
        while entries.len() < most
            && let Some((time, at)) = heads(&taken)
        {
            let (lane, before) = (&self.lanes[at], entries.len());
            entries.extend(
                lane.entries
                    .range(taken[at]..)
                    .take_while(|entry| entry.written_at == time)
                    .take(most - before)
                    .map(|entry| (at, entry)),
            );
            taken[at] += entries.len() - before;
            if taken[at] == lane.entries.len() && lane.read < lane.end {
                break;
            }
        }
        entries
    }

    /// Fills the page from the journal. Returns whether it stopped at a missing row that may still be written.
    async fn read_journal(&mut self, page: &mut Page, synced: &[i64]) -> Result<bool> {
        if page.is_full() {
            return Ok(false);
        }
        self.look_at_ends().await?;
        let (mut is_held_up, (_, kept_since)) = (false, self.ops.live_scope(self.scope.app(), self.scope.channel()));
        while !page.is_full() && self.lanes.iter().any(|lane| !lane.entries.is_empty() || lane.read < lane.end) {
            is_held_up |= self.fill(synced).await?;
            let (lanes, entries): (Vec<_>, Vec<_>) =
                self.next_entries(self.events_per_read.min(page.most - page.changes.len())).into_iter().unzip();
            let (mut taken, mut stopped, room) = (vec![0; self.lanes.len()], Vec::new(), page.bytes);
            for ((at, entry), journaled) in
                lanes.into_iter().zip(&entries).zip(self.ops.store.journaled(self.scope, &entries).await?)
            {
                match journaled {
                    _ if page.is_full() || stopped.contains(&at) => continue,
                    Journaled::Missing if entry.offset >= synced[at] => {
                        stopped.push(at);
                        continue;
                    }
                    Journaled::Event(row) if row.is_kept_since(kept_since)? => {
                        page.push(self.ops.change_of(entry, Some(Found::read(&self.ops.store, row).await?))?)
                    }
                    Journaled::Deletion => page.push(self.ops.change_of(entry, None)?),
                    Journaled::Event(_) | Journaled::Superseded | Journaled::Missing => {}
                }
                taken[at] += 1;
            }
            let event_bytes = (room - page.bytes) / taken.iter().sum::<usize>().max(1);
            self.events_per_read = ((2 << 20) / event_bytes.max(1)).clamp(1, EVENTS_PER_READ.1);
            for (at, lane) in self.lanes.iter_mut().enumerate() {
                lane.entries.drain(..taken[at]);
                self.cursor.offsets[at] = lane.entries.front().map_or(lane.read, |entry| entry.offset);
                if stopped.contains(&at) {
                    (*lane, is_held_up) = (Lane { read: self.cursor.offsets[at], ..Lane::default() }, true);
                }
            }
        }
        Ok(is_held_up)
    }
}

/// A page of changes being filled. `bytes` is the room that it has left.
struct Page {
    changes: Vec<FeedChange>,
    most: usize,
    bytes: usize,
}

impl Page {
    fn is_full(&self) -> bool {
        self.changes.len() >= self.most || self.bytes == 0
    }

    fn push(&mut self, change: FeedChange) {
        self.bytes = self.bytes.saturating_sub(change.json.len());
        self.changes.push(change);
    }
}
