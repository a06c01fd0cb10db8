//! The one way in which records become rows, for live traffic and for records that are read again.
//!
//! It reads the stored state, lets the model decide, and writes the result. Handling a record twice changes nothing,
//! even if two workers do so at once.

mod events;
mod known_ids;
mod outcomes;
mod tallies;

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use hookmill_model::{Counter, Millis, Receipt, Retention, Scope, Source};
use hookmill_proto::{Delivery, Event, EventKind, Outcome};

use self::known_ids::KnownIds;
use self::tallies::KnownTallies;
use crate::changes::Changes;
use crate::journal::JournalWriter;
use crate::listing::Listing;
use crate::stamp::ExpiryPeriod;
use crate::stamp::Stamp;
use crate::{Progress, Result, Store};

/// A batch of decoded records, without those whose scope has been deleted.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<EventRun>,
    pub outcomes: Vec<OutcomeRun>,
    /// The bodies of the deliveries that have a dead letter.
    pub bodies: Vec<(Scope, Receipt, Delivery)>,
    /// The sink's progress for the source of each run. It gives the tallies their write timestamps.
    pub progress: HashMap<Source, Progress>,
    /// The sink's progress in every partition that the batch is from, by the partition's name.
    pub positions: Vec<(String, Progress)>,
    /// When the rewind that is reading these records again was requested. Their rows may have been deleted by hand
    /// before then.
    pub rewound_at: Option<Millis>,
    /// Set while workers of format 1 may be running, which must still be able to read what is written.
    pub is_upgrading: bool,
}

/// Consecutive records of one partition of the events topic.
pub struct EventRun {
    pub partition: u16,
    pub offsets: RangeInclusive<i64>,
    pub changes: Vec<EventChange>,
}

pub struct EventChange {
    pub scope: Scope,
    pub retention: Retention,
    pub offset: i64,
    pub event: Event,
}

/// The outcomes of consecutive deliveries of one partition.
pub struct OutcomeRun {
    pub partition: u16,
    pub offsets: RangeInclusive<i64>,
    pub kinds: Vec<EventKind>,
    pub outcomes: Vec<(Scope, Receipt, Outcome)>,
}

/// Stores one sink's batches, with caches that save reads and writes. The caches are valid only while no other worker
/// writes for the same partitions and the store loses nothing, so start a new writer after a rebalance or a crash.
pub struct Writer {
    store: Store,
    counter: Counter,
    tallies: KnownTallies,
    ids: KnownIds,
    journal: JournalWriter,
    listed: HashSet<(Listing, ExpiryPeriod)>,
}

/// One batch on its way to the store.
struct BatchWrite<'a> {
    store: &'a Store,
    counter: &'a mut Counter,
    ids: &'a mut KnownIds,
    journal: &'a mut JournalWriter,
    changes: Changes,
    /// During a rewind, the lowest write timestamp to use, so that rows beat the tombstones of a deletion by hand.
    least_stamp: Option<Stamp>,
    is_upgrading: bool,
}

impl Writer {
    pub fn new(store: Store) -> Self {
        let (counter, tallies, ids, journal, listed) = Default::default();
        Self { store, counter, tallies, ids, journal, listed }
    }

    /// Stores the whole batch and hands the writer back. An error drops the writer, since its caches may then be wrong.
    pub async fn write(mut self, batch: Batch) -> Result<Self> {
        let Self { store, counter, tallies, ids, journal, listed } = &mut self;
        let Batch { events, outcomes, bodies, progress, positions, rewound_at, is_upgrading } = batch;
        let least_stamp = rewound_at.map(Stamp::at);
        let mut flush =
            BatchWrite { store, counter, ids, journal, changes: store.changes(), least_stamp, is_upgrading };
        flush.add_events(events).await?;
        flush.add_outcomes(outcomes).await?;

        let mut changes = flush.changes;
        journal.flush(&mut changes);
        store.put_bodies(&mut changes, bodies, least_stamp).await?;
        positions.iter().for_each(|(partition, progress)| changes.put_progress(partition, *progress));
        tallies.update(store, counter, &progress, &mut changes).await?;
        let present = changes.expiry_of(changes.now);
        listed.retain(|(_, period)| *period >= present);
        store.apply_unless_listed(changes, listed).await?;
        store.written.notify_one();
        Ok(self)
    }
}
