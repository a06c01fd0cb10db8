//! Reading the events that match a filter.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use hookmill_model::json::Object;
use hookmill_model::{AppId, EntityHash, EventTime, Millis, RowKey, Scope};
use hookmill_store::{EventRange, EventRow, EventScan, Store};
use tokio::sync::Semaphore;

use crate::{Ops, Result};

/// How much of a stream is held at once, beside one event of any size.
const CHUNK_BYTES: usize = 256 * 1024;
/// A page up to this size is read once. A larger one is read twice, since its end must be known before it is sent.
const MAX_HELD_PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub start: Option<Millis>,
    /// The end of the range of event times, which is exclusive.
    pub until: Option<Millis>,
    pub entity_type: Option<String>,
    pub entity_id: Option<String>,
    /// The event names to match. An empty list matches all.
    pub events: Vec<String>,
    pub target_entity_type: Option<String>,
    pub target_entity_id: Option<String>,
    /// The id of the entity or of the target, whatever its type.
    pub involving: Option<String>,
    pub reversed: bool,
    /// The pagination cursor, from `Page::next`.
    pub after: Option<RowKey>,
    /// Each event also says where it came from.
    pub with_origin: bool,
}

impl EventFilter {
    fn times(&self) -> Range<Millis> {
        self.start.unwrap_or(*EventTime::RANGE.start())..self.until.unwrap_or(EventTime::RANGE.end() + 1)
    }

    pub(crate) fn matches(&self, json: &[u8]) -> bool {
        let wanted = [
            ("entityType", self.entity_type.as_slice()),
            ("entityId", self.entity_id.as_slice()),
            ("event", &self.events),
            ("targetEntityType", self.target_entity_type.as_slice()),
            ("targetEntityId", self.target_entity_id.as_slice()),
        ];
        if self.involving.is_none() && wanted.iter().all(|(_, any_of)| any_of.is_empty()) {
            return true;
        }
        let Some(event) = str::from_utf8(json).ok().and_then(|text| Object::parse(text).ok()) else { return false };
        let is_involved = |id: &String| {
            ["entityId", "targetEntityId"].iter().any(|field| event.text(field).ok().flatten().as_deref() == Some(id))
        };
        self.involving.iter().all(is_involved)
            && wanted.iter().all(|(field, any_of)| {
                any_of.is_empty()
                    || event.text(field).ok().flatten().is_some_and(|found| any_of.iter().any(|text| *text == found))
            })
    }
}

/// A stored event.
pub struct Found {
    pub row_key: RowKey,
    pub json: Bytes,
    pub(crate) row: EventRow,
}

impl Found {
    pub fn id(&self) -> Result<String> {
        // `eventId` is always the first member of a stored event.
        let id = self
            .json
            .strip_prefix(b"{\"eventId\":")
            .and_then(|rest| serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok());
        Ok(id.ok_or(hookmill_store::StoreError::Corrupt("an event"))?)
    }

    pub(crate) async fn read(store: &Store, row: EventRow) -> Result<Self> {
        /// Limits concurrent reads of large events, so that a burst of requests cannot exhaust memory.
        static LARGE_READS: Semaphore = Semaphore::const_new(2);
        let _turn = if row.is_large() { LARGE_READS.acquire().await.ok() } else { None };
        Ok(Self { row_key: row.row_key, json: store.event_json(&row).await?, row })
    }
}

/// Events in order of time, in constant memory.
pub struct EventStream {
    ops: Ops,
    scan: EventScan,
    filter: EventFilter,
    kept_since: Millis,
    rows: std::vec::IntoIter<EventRow>,
    /// Events that were read ahead, which are returned first.
    held: Vec<Found>,
    /// The row key of the last event to return.
    last: Option<RowKey>,
    ended: bool,
    /// When to abandon a long search. `reached` then holds the last row examined.
    pub deadline: Option<Instant>,
    pub reached: Option<RowKey>,
}

impl EventStream {
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The next events, at least one; None at the end, or at the deadline.
    pub async fn next(&mut self) -> Result<Option<Vec<Found>>> {
        let (mut chunk, mut bytes) = (std::mem::take(&mut self.held), 0);
        while bytes < CHUNK_BYTES && !self.ended {
            let Some(row) = self.rows.next() else {
                if !chunk.is_empty()
                    || self.reached.is_some() && self.deadline.is_some_and(|deadline| Instant::now() > deadline)
                {
                    break;
                }
                match self.scan.round().await? {
                    Some(rows) => self.rows = rows.into_iter(),
                    None => self.ended = true,
                }
                continue;
            };
            let row_key = row.row_key;
            self.reached = Some(row_key);
            self.ended =
                self.last.is_some_and(|last| if self.filter.reversed { row_key < last } else { row_key > last });
            if !self.ended && row.is_kept_since(self.kept_since)? {
                let mut event = Found::read(&self.ops.store, row).await?;
                if self.filter.matches(&event.json) {
                    if self.filter.with_origin {
                        self.ops.add_origin(&mut event)?;
                    }
                    bytes += event.json.len();
                    chunk.push(event);
                }
            }
        }
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

pub struct Page {
    pub events: EventStream,
    /// Where the next page starts, if there is one.
    pub next: Option<RowKey>,
}

impl Ops {
    /// The scope of a channel and the earliest time of receipt that it keeps. An app deleted just now has no events.
    pub(crate) fn live_scope(&self, app: AppId, channel: &str) -> (Scope, Millis) {
        let found = self.snapshot().app(app).and_then(|app| Some((app.scope(channel)?, self.kept_since(app))));
        found.unwrap_or((Scope::new(app, channel, 0), Millis::MAX))
    }

    /// `wanted` is how many events the caller expects to read.
    pub async fn events(&self, app: AppId, channel: &str, filter: EventFilter, wanted: usize) -> Result<EventStream> {
        let (scope, kept_since) = self.live_scope(app, channel);
        let entity =
            filter.entity_type.as_deref().zip(filter.entity_id.as_deref()).map(|(kind, id)| EntityHash::of(kind, id));
        let range =
            EventRange { times: filter.times(), entity, after: filter.after, reversed: filter.reversed, wanted };
        let scan = self.store.scan_events(scope, range).await?;
        let (rows, held) = Default::default();
        Ok(EventStream {
            ops: self.clone(),
            scan,
            filter,
            kept_since,
            rows,
            held,
            last: None,
            ended: false,
            deadline: None,
            reached: None,
        })
    }

    /// Up to `limit` events.
    pub async fn page(&self, app: AppId, channel: &str, filter: EventFilter, limit: usize) -> Result<Page> {
        let mut events = self.events(app, channel, filter.clone(), limit.saturating_add(1)).await?;
        let (mut held, mut count, mut bytes, mut last, mut has_more) = (Vec::new(), 0, 0, None, false);
        while !has_more && let Some(mut chunk) = events.next().await? {
            has_more = count + chunk.len() > limit;
            chunk.truncate(limit - count);
            count += chunk.len();
            last = chunk.last().map(|event| event.row_key).or(last);
            if bytes < MAX_HELD_PAGE_BYTES {
                bytes += chunk.iter().map(|event| event.json.len()).sum::<usize>();
                held.extend(chunk);
            }
        }
        if held.len() < count {
            events = self
                .events(
                    app,
                    channel,
                    EventFilter { after: held.last().map(|event| event.row_key), ..filter },
                    usize::MAX,
                )
                .await?;
        } else {
            events.ended = true;
        }
        Ok(Page { events: EventStream { held, last, ..events }, next: last.filter(|_| has_more) })
    }
}
