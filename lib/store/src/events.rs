//! Events by time, and the index of each entity's events.

use std::ops::Range;

use bytes::Bytes;
use hookmill_model::{EntityHash, EventTime, Millis, RowKey, Scope};
use hookmill_proto::Origin;

use crate::backend::{KeyRange, Phase, Row};
use crate::changes::Changes;
use crate::claims::{Note, NotedChecksum};
use crate::listing::Listing;
use crate::part::{Bucket, Part, Series, from_sortable, index_of, year_of};
use crate::scan::Scan;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::{TimelineScan, numbers};
use crate::{Result, Store, StoreError, decode, format_1};

/// The most events in a scan's first page, since their size is not known yet.
const FIRST_EVENTS: usize = 32;

fn bucket_of(scope: Scope, row_key: RowKey, shards: u16) -> Bucket {
    Bucket::of_row_key(scope, Series::Events, row_key, shards)
}

/// Verifies an event's JSON against its checksum. Rows of format 1 have no checksum, and always pass.
pub(crate) fn check_event(row_key: RowKey, row: &Row, json: &[u8]) -> Result<()> {
    let NotedChecksum { checksum } = decode("an event's note", row.note.clone())?;
    match checksum.is_none_or(|checksum| checksum == crc32fast::hash(json)) {
        true => Ok(()),
        false => Err(StoreError::AlteredEvent(EventTime::utc(row_key.time()))),
    }
}

impl Row {
    /// An empty row that marks a deleted or moved event. A real tombstone would be purged in time, and a frozen worker
    /// could then revive the event.
    pub fn blank(row_key: RowKey, stamp: Stamp) -> Self {
        Self::new(row_key.as_bytes(), Bytes::new(), stamp)
    }
}

impl Changes {
    /// Writes a row of the events table, with its entry in the entity index and its bucket's listings.
    pub fn put_event_row(&mut self, phase: Phase, scope: Scope, row: Row) {
        let row_key = RowKey::from_bytes(&row.key).expect("an event's key is its place");
        let (bucket, stamp) = (bucket_of(scope, row_key, self.shards), row.stamp);
        if !row.value.is_empty() {
            let entry = Row { key: row.key.clone(), value: Bytes::new(), note: Bytes::new(), stamp };
            self.put_row(Phase::Main, Table::Entities, index_of(scope, row_key), entry);
            self.listings.insert((Listing::Year(scope, year_of(row_key.time())), self.expiry_of(stamp)));
        }
        self.put_row(phase, Table::Events, Part::Bucket(bucket), row);
        self.list(bucket, stamp.time(), stamp);
    }

    /// Removes an event's chunks and its entry in the entity index.
    pub fn remove_event_parts(&mut self, scope: Scope, row_key: RowKey, stamp: Stamp) {
        self.remove_event_chunks(scope, row_key, stamp);
        self.remove(Table::Entities, index_of(scope, row_key), row_key.as_bytes(), stamp);
    }

    pub fn remove_event_chunks(&mut self, scope: Scope, row_key: RowKey, stamp: Stamp) {
        self.remove_chunks(
            Table::Events,
            Part::Bucket(bucket_of(scope, row_key, self.shards)),
            row_key.as_bytes(),
            stamp,
        );
    }
}

/// A stored event. `Store::event_json` gives its content, which may need more reads.
#[derive(Clone, Debug)]
pub struct EventRow {
    pub row_key: RowKey,
    scope: Scope,
    row: Row,
}

impl EventRow {
    /// Wraps a row of the events table. Returns None for a blank row, which holds no event.
    pub(crate) fn new(scope: Scope, row: Row) -> Option<Self> {
        Some(Self { row_key: RowKey::from_bytes(&row.key).filter(|_| !row.value.is_empty())?, scope, row })
    }

    /// Whether the event's JSON is split into chunks, which take further reads.
    pub fn is_large(&self) -> bool {
        crate::large::is_split(&self.row)
    }

    /// The time from which the event's retention counts.
    pub fn received_at(&self) -> Result<Millis> {
        let unnoted = || format_1::upgraded_stamp(self.row.stamp).time();
        Ok(Note::of_event(&self.row)?.map_or_else(unnoted, |note| note.received_at()))
    }

    pub fn is_kept_since(&self, time: Millis) -> Result<bool> {
        Ok(time == Millis::MIN || self.received_at()? >= time)
    }

    /// The offset of the event's write on the events topic. None if the write is not in the journal, as for events from
    /// before an upgrade or a restore.
    pub fn position(&self) -> Result<Option<i64>> {
        Ok(Note::of_event(&self.row)?.map(|note| note.position()).filter(|position| *position >= 0))
    }

    /// Where the event came from. The origin is empty for an event that format 1 stored.
    pub fn origin(&self) -> Result<Origin> {
        Ok(Note::of_event(&self.row)?.map(Note::into_origin).unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
pub struct EventRange {
    pub times: Range<Millis>,
    /// Narrows the scan to this entity's events, and those of any entity with the same hash.
    pub entity: Option<EntityHash>,
    /// The scan starts after this row key.
    pub after: Option<RowKey>,
    pub reversed: bool,
    /// How many events the caller expects to need.
    pub wanted: usize,
}

pub struct EventScan {
    store: Store,
    scope: Scope,
    route: Route,
}

enum Route {
    ByTime(Box<TimelineScan>),
    ByEntity(Scan),
}

impl EventScan {
    /// Returns the next page of events in order, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<EventRow>>> {
        let scope = self.scope;
        Ok(match &mut self.route {
            Route::ByTime(scan) => {
                scan.round().await?.map(|rows| rows.into_iter().filter_map(|row| EventRow::new(scope, row)).collect())
            }
            Route::ByEntity(index) => match index.round().await? {
                Some(entries) => {
                    let row_keys: Vec<_> =
                        entries.iter().filter_map(|entry| Some((scope, RowKey::from_bytes(&entry.key)?))).collect();
                    let events = Vec::from_iter(self.store.events_at(&row_keys).await?.into_iter().flatten());
                    index.size_pages_for(events.iter().map(|event| &event.row));
                    Some(events)
                }
                None => None,
            },
        })
    }
}

impl Store {
    pub(crate) async fn events_at(&self, row_keys: &[(Scope, RowKey)]) -> Result<Vec<Option<EventRow>>> {
        let shards = self.shards;
        let keys = row_keys
            .iter()
            .map(|(scope, row_key)| (Part::Bucket(bucket_of(*scope, *row_key, shards)), &row_key.as_bytes()[..]));
        let rows = self.rows(Table::Events, keys).await?;
        Ok(rows.into_iter().zip(row_keys).map(|(row, (scope, _))| EventRow::new(*scope, row?)).collect())
    }

    /// Returns, for each row key, whether the entity index has it.
    pub async fn are_indexed(&self, row_keys: &[(Scope, RowKey)]) -> Result<Vec<bool>> {
        let keys = row_keys.iter().map(|(scope, row_key)| (index_of(*scope, *row_key), &row_key.as_bytes()[..]));
        Ok(self.rows(Table::Entities, keys).await?.iter().map(Option::is_some).collect())
    }

    pub async fn event_json(&self, event: &EventRow) -> Result<Bytes> {
        let part = Part::Bucket(bucket_of(event.scope, event.row_key, self.shards));
        let json = self.whole(Table::Events, part, event.row.clone()).await?;
        check_event(event.row_key, &event.row, &json).map(|()| json)
    }

    pub async fn scan_events(&self, scope: Scope, range: EventRange) -> Result<EventScan> {
        let EventRange { mut times, entity, after, reversed, wanted } = range;
        let mut keys = KeyRange::new(RowKey::first_at(times.start).as_bytes(), RowKey::first_at(times.end).as_bytes());
        if let Some(after) = after {
            keys = keys.past(after.as_bytes(), reversed);
            times = if reversed {
                times.start..times.end.min(after.time())
            } else {
                times.start.max(after.time())..times.end
            };
        }
        let route = match entity {
            None => Route::ByTime(Box::new(TimelineScan::new(
                self,
                scope,
                Series::Events,
                times,
                keys,
                reversed,
                wanted.min(FIRST_EVENTS),
            ))),
            Some(entity) => {
                let listed = numbers(year_of(times.start), year_of(times.end));
                let mut years = self.scan_partition(Table::Buckets, Part::Years(scope), listed).all().await?;
                if reversed {
                    years.reverse();
                }
                let mut index = Scan::new(self, Table::Entities, keys, reversed, wanted.min(FIRST_EVENTS));
                index.keep_pages_short(true);
                for year in years {
                    index.push_step([Part::Entity(scope, from_sortable(&year.key), entity)]);
                }
                Route::ByEntity(index)
            }
        };
        Ok(EventScan { store: self.clone(), scope, route })
    }
}
