//! Runs slow filters on a separate thread, so that they delay only their own app's deliveries.
//!
//! A deferred delivery's first outcome says only that it was deferred. The thread rereads the delivery, runs its filter
//! with the full limits, caches the conversion and publishes a copy of the delivery. The converter uses the cached
//! conversion when it reaches that copy. Copies count once, so a crash only repeats work.
//!
//! A note is a marker record on the deliveries topic which says that a range of offsets is `Deferred` or `CaughtUp`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_catalog::Catalog;
use hookmill_connectors::{Conversion, Converter};
use hookmill_model::{AppId, Arrival, Deferred, FilterStream};
use hookmill_proto::{Delivery, Purpose, Record};
use hookmill_queue::{Checkpoint, Outage, Outgoing, PublishMode, Queue, Topic};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::{id_format, job};

/// The thread moves on to another app after this long, or after `TURN_BYTES`.
const TURN: Duration = Duration::from_millis(500);
const TURN_BYTES: usize = 8 << 20;
const MAX_WAITING_BYTES: usize = 16 << 20;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct State {
    deferred: BTreeMap<u16, Deferred>,
    /// The offsets of each stream that have been copied. `deferred` learns of them only later, from a `CaughtUp` note.
    copied: BTreeMap<(u16, FilterStream), Range<i64>>,
    /// Cached conversions that wait for the converter to reach their copy, keyed by `key_of`.
    conversions: HashMap<Bytes, Conversion>,
    is_running: bool,
}

fn key_of(copy: &Delivery) -> Bytes {
    let items = copy.items.iter().flat_map(|item| item.to_be_bytes());
    copy.receipt.iter().chain(&copy.filter_hash).copied().chain([copy.purpose as u8]).chain(items).collect()
}

/// The converter's handle on deferred deliveries. It starts a `Runner` when there is work.
pub struct SlowFilters {
    state: Arc<Mutex<State>>,
    queue: Queue,
    catalog: Catalog,
    /// The `CaughtUp` notes that have been read, each with its partition and offset, until that offset is committed.
    caught_up: Vec<(u16, i64, FilterStream, Range<i64>)>,
}

impl SlowFilters {
    pub fn new(queue: Queue, catalog: Catalog) -> Self {
        Self { state: Arc::default(), queue, catalog, caught_up: Vec::new() }
    }

    pub fn assigned(&mut self, checkpoints: &[Checkpoint]) {
        let mut state = self.state.lock();
        let mut before = std::mem::take(&mut state.deferred);
        for Checkpoint { partition: (_, partition), metadata, .. } in checkpoints {
            // A partition that is kept across a rebalance may have deferrals that are not committed yet.
            let mut deferred = before.remove(partition).unwrap_or_default();
            Deferred::parse(metadata).spans().for_each(|(stream, span)| deferred.add(stream, span));
            state.deferred.insert(*partition, deferred);
        }
        state.copied.clear();
        self.start_if_needed(&mut state);
    }

    /// Durably marks deliveries as deferred. Call it before publishing their outcomes: the sink then waits for their
    /// copies, which must come even if another converter finds the filter fast enough.
    pub async fn defer(
        &self,
        partition: u16,
        deliveries: impl Iterator<Item = &(i64, Delivery)>,
    ) -> Result<(), Outage> {
        let mut deferred = Deferred::default();
        for (offset, delivery) in deliveries {
            FilterStream::of(delivery).into_iter().for_each(|stream| deferred.add(stream, *offset..offset + 1));
            metrics::counter!("hookmill_deferred_total", "connector" => delivery.connector.clone()).increment(1);
        }
        let note = |(stream, span): (FilterStream, _)| {
            Outgoing::new(Topic::Deliveries, partition, &stream.note(Purpose::Deferred, span))
        };
        self.queue.publish(deferred.spans().map(note).collect(), PublishMode::Bulk).await?;
        deferred.spans().for_each(|(stream, span)| self.add(partition, stream, span));
        Ok(())
    }

    fn add(&self, partition: u16, stream: FilterStream, span: Range<i64>) {
        let mut state = self.state.lock();
        state.deferred.entry(partition).or_default().add(stream, span);
        self.start_if_needed(&mut state);
    }

    /// Takes the cached conversion of a copy. Returns None if there is none, as when another converter made the copy.
    pub fn take_conversion(&self, copy: &Delivery) -> Option<Conversion> {
        self.state.lock().conversions.remove(&key_of(copy))
    }

    pub fn read_note(&mut self, partition: u16, offset: i64, note: &Delivery) {
        match (FilterStream::of(note), note.span_start..note.span_end) {
            (Some(stream), span) if note.purpose() == Purpose::Deferred => self.add(partition, stream, span),
            (Some(stream), span) => self.caught_up.push((partition, offset, stream, span)),
            (None, _) => {}
        }
    }

    pub fn commit_metadata(&mut self, partition: u16, next: i64) -> String {
        let mut state = self.state.lock();
        let State { deferred, copied, .. } = &mut *state;
        let deferred = deferred.entry(partition).or_default();
        for (.., stream, span) in self.caught_up.extract_if(.., |note| note.0 == partition && note.1 < next) {
            // This note covers all that has been copied, so `deferred` no longer lags behind `copied`.
            if copied.get(&(partition, stream)).is_some_and(|copied| copied.end <= span.end) {
                copied.remove(&(partition, stream));
            }
            deferred.catch_up(stream, span);
        }
        let metadata = deferred.to_string();
        self.start_if_needed(&mut state);
        metadata
    }

    fn start_if_needed(&self, state: &mut State) {
        if !state.is_running && state.next_turn(0).is_some() {
            state.is_running = true;
            let (state, runtime) = (Arc::downgrade(&self.state), Handle::current());
            let mut runner = Runner {
                state,
                queue: self.queue.clone(),
                catalog: self.catalog.clone(),
                converter: Converter::default(),
            };
            tokio::task::spawn_blocking(move || runtime.block_on(runner.run()));
        }
    }
}

impl State {
    /// Picks the stream to work on next: round robin over apps, and within an app the one with the fewest offsets left.
    fn next_turn(&self, last_app: AppId) -> Option<(u16, FilterStream, Range<i64>)> {
        let left = self.deferred.iter().flat_map(|(&partition, deferred)| {
            deferred.spans().map(move |(stream, span)| {
                let copied = self.copied.get(&(partition, stream)).filter(|copied| copied.contains(&span.start));
                (partition, stream, copied.map_or(span.start, |copied| copied.end)..span.end)
            })
        });
        left.filter(|(.., span)| !span.is_empty())
            .min_by_key(|(_, stream, span)| (stream.app <= last_app, stream.app, span.end - span.start))
    }
}

/// The thread that converts deferred deliveries. It ends when none is left, or the converter is dropped.
struct Runner {
    state: Weak<Mutex<State>>,
    queue: Queue,
    catalog: Catalog,
    converter: Converter,
}

impl Runner {
    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        Some(work(&mut self.state.upgrade()?.lock()))
    }

    async fn run(&mut self) -> Option<()> {
        let mut last_app = 0;
        loop {
            let (partition, stream, span) = self.with_state(|state| {
                let turn = state.next_turn(last_app);
                state.is_running = turn.is_some();
                turn
            })??;
            last_app = stream.app;
            if let Err(outage) = self.take_turn(partition, stream, span).await {
                tracing::warn!(%outage, "could not finish deferred deliveries, and will try again");
                self.with_state(|state| state.copied.remove(&(partition, stream)))?;
                tokio::time::sleep(10 * PAUSE).await;
            }
            // Wait for the converter to drain the cache. Entries whose copies went to another converter are never
            // taken, so the cache is cleared after a minute.
            let started = Instant::now();
            while self.with_state(|state| state.conversions.values().map(Conversion::bytes).sum::<usize>())?
                > MAX_WAITING_BYTES
            {
                tokio::time::sleep(PAUSE).await;
                self.with_state(|state| state.conversions.retain(|_, _| started.elapsed() < 600 * PAUSE))?;
            }
        }
    }

    async fn take_turn(&mut self, partition: u16, stream: FilterStream, span: Range<i64>) -> Result<(), Outage> {
        let snapshot = self.catalog.refresh_with_cuts(&self.queue).await?;
        self.converter.ids = id_format(&snapshot);
        let mut reader = self.queue.read_partition(Topic::Deliveries, partition, span.clone()).await?;
        let (mut copies, mut bytes, mut started, mut reached) = (Vec::new(), 0, None, span.end);
        'turn: while let Some(batch) = reader.next_batch().await? {
            for record in batch.into_iter().flat_map(|run| run.records) {
                if bytes > TURN_BYTES || started.get_or_insert_with(Instant::now).elapsed() > TURN {
                    reached = record.offset;
                    break 'turn;
                }
                let Ok(mut delivery) = Delivery::read(record.payload) else { continue };
                if !crate::can_be_deferred(&delivery) || !stream.holds(&delivery) {
                    continue;
                }
                // Pin the copy to the original's generation, or its later offset could let it survive a deletion.
                let Some(scope) = snapshot.scope_of(Arrival::of_delivery(&delivery, partition, record.offset)) else {
                    continue;
                };
                (delivery.generation, delivery.was_deferred) = (Some(scope.generation()), true);
                if delivery.purpose() == Purpose::First {
                    delivery.set_purpose(Purpose::Spooled);
                }
                let conversion = self.converter.convert_one(&delivery, job(&snapshot, &delivery)?.1)?;
                bytes += delivery.body.len() + conversion.bytes();
                self.with_state(|state| state.conversions.insert(key_of(&delivery), conversion));
                copies.push(Outgoing::new(Topic::Deliveries, partition, &delivery));
            }
        }
        self.queue.publish(copies, PublishMode::Bulk).await?;
        // This must precede the note's publish, since committing the note removes the entry.
        self.with_state(|state| {
            let before = state.copied.get(&(partition, stream)).filter(|copied| copied.end == span.start);
            state.copied.insert((partition, stream), before.map_or(span.start, |copied| copied.start)..reached)
        });
        let note = stream.note(Purpose::CaughtUp, span.start..reached);
        Ok(self.queue.publish(vec![Outgoing::new(Topic::Deliveries, partition, &note)], PublishMode::Bulk).await?)
    }
}
