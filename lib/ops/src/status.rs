//! How each stage is doing, from the offsets of its topics.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hookmill_clock::now;
use hookmill_model::{AppId, Deferred, Millis};
use hookmill_queue::{Group, Position};
use hookmill_store::{ChoreReport, RefusalCount};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fresh::{backlog, deferrals_in};
use crate::{Ops, Result, Selection};

/// A partition that has records waiting and no commit for this long is stalled, not busy.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// `workers_needed` is sized to handle new arrivals and also clear the backlog within this time.
const TARGET_DRAIN_SECONDS: f64 = 60.0;
/// With records waiting this long, the workers are doing all they can, and their rate is their capacity.
const SATURATED_SECONDS: f64 = 2.0;
/// A stage is behind once a record has waited this long, which is more than batching alone explains.
const BEHIND_SECONDS: f64 = 0.5;
const HISTORY_SAMPLES: usize = 720;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    pub stage: String,
    /// In records.
    pub backlog: u64,
    pub oldest_waiting_seconds: f64,
    /// Records a second since the sample before.
    pub arrival_rate: f64,
    pub drain_rate: f64,
    pub workers: usize,
    pub workers_needed: usize,
    pub stalled_partitions: usize,
}

impl StageStatus {
    pub fn is_behind(&self) -> bool {
        self.oldest_waiting_seconds >= BEHIND_SECONDS
    }

    /// Estimates the time until the backlog is cleared. Returns None if it is not shrinking.
    pub fn seconds_to_drain(&self) -> Option<f64> {
        let gain = self.drain_rate - self.arrival_rate;
        if self.backlog == 0 { Some(0.0) } else { (gain > 0.0).then(|| self.backlog as f64 / gain) }
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub time: Millis,
    /// The converter, then the sink.
    pub stages: Vec<StageStatus>,
    /// The number of open dead letters, or None while the store is unavailable.
    pub open_letters: Option<u64>,
    pub chores: ChoreReport,
    /// The apps that have deliveries waiting for a slow filter, which no stage's backlog counts.
    pub slow_apps: BTreeSet<AppId>,
}

struct Sample {
    at: Instant,
    ends: Vec<i64>,
    committed: Vec<i64>,
    /// When each partition last moved or had nothing to do.
    moved: Vec<Instant>,
    /// Records a second for one worker, when last saturated.
    capacity: Option<f64>,
}

/// Takes samples and keeps the latest. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    ops: Ops,
    last: Arc<tokio::sync::Mutex<[Option<Sample>; 2]>>,
    history: Arc<Mutex<VecDeque<Status>>>,
}

impl Monitor {
    /// The time between two samples of a running server.
    pub const INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(ops: Ops) -> Self {
        Self { ops, last: Arc::default(), history: Arc::default() }
    }

    /// Returns up to an hour of samples, oldest first.
    pub fn history(&self) -> Vec<Status> {
        self.history.lock().iter().cloned().collect()
    }

    /// Takes a sample and adds it to the history. The first sample has no drain rate for a stage that is behind.
    pub async fn sample(&self) -> Result<Status> {
        let [converter, sink] = &mut *self.last.lock().await;
        let letters = async {
            let (all, ops) = (Selection::default(), &self.ops);
            Ok(tokio::time::timeout(Self::INTERVAL / 2, async {
                tokio::try_join!(ops.count_letters(&all), ops.chore_report())
            })
            .await)
        };
        let (converter, sink, letters) =
            tokio::try_join!(self.stage(Group::Converter, converter), self.stage(Group::Sink, sink), letters)?;
        let (open_letters, chores) = letters.ok().and_then(Result::ok).unwrap_or_default();
        let deferrals = deferrals_in(&self.ops.queue.checkpoints(Group::Converter).await?);
        let slow_apps = deferrals.iter().flat_map(Deferred::apps).collect();
        let status = Status { time: now(), stages: vec![converter, sink], open_letters, chores, slow_apps };
        let mut history = self.history.lock();
        if history.len() == HISTORY_SAMPLES {
            history.pop_front();
        }
        history.push_back(status.clone());
        Ok(status)
    }

    async fn stage(&self, group: Group, last: &mut Option<Sample>) -> Result<StageStatus> {
        let (ends, committed) = self.ops.progress(group).await?;
        let at = Instant::now();
        let backlog = backlog(&ends, &committed);
        let oldest_waiting_seconds =
            if backlog == 0 { 0.0 } else { self.oldest_waiting_ms(group, &ends, &committed).await? as f64 / 1000.0 };
        let workers = self.ops.queue.workers(group).await?;

        let (mut before, elapsed) = match last.take() {
            Some(before) => {
                let elapsed = at - before.at;
                (before, elapsed)
            }
            None => {
                // With no earlier sample, one is estimated from the end offsets of one interval ago. Workers that keep
                // up had committed about that far.
                let then = Position::Time(now() - Self::INTERVAL.as_millis() as Millis);
                let ends = self.ops.queue.offsets(group.topics(), then).await?;
                let keeps_up = workers > 0 && oldest_waiting_seconds < BEHIND_SECONDS;
                let committed = if keeps_up { ends.clone() } else { committed.clone() };
                (Sample { at, moved: vec![at; ends.len()], ends, committed, capacity: None }, Self::INTERVAL)
            }
        };
        let seconds = elapsed.as_secs_f64().max(f64::MIN_POSITIVE);
        let (arrival_rate, drain_rate) = (
            self::backlog(&ends, &before.ends) as f64 / seconds,
            self::backlog(&committed, &before.committed) as f64 / seconds,
        );
        for (partition, moved) in before.moved.iter_mut().enumerate() {
            if committed[partition] != before.committed[partition] || committed[partition] >= ends[partition] {
                *moved = at;
            }
        }
        let stalled_partitions = before.moved.iter().filter(|moved| at - **moved >= STALLED_AFTER).count();
        if oldest_waiting_seconds >= SATURATED_SECONDS && stalled_partitions == 0 && drain_rate > 0.0 && workers > 0 {
            before.capacity = Some(drain_rate / workers as f64);
        }
        let demand = arrival_rate + backlog as f64 / TARGET_DRAIN_SECONDS;
        let needed = before
            .capacity
            .map_or(if demand > 0.0 { workers } else { 1 }, |capacity| (demand / capacity).ceil() as usize);
        // Workers that keep up are enough, whatever an old capacity says.
        let needed = if oldest_waiting_seconds < SATURATED_SECONDS { needed.min(workers) } else { needed };
        let workers_needed = needed.clamp(1, self.ops.queue.partitions().into());
        *last = Some(Sample { at, ends, committed, ..before });
        Ok(StageStatus {
            stage: group.name().into(),
            backlog,
            oldest_waiting_seconds,
            arrival_rate,
            drain_rate,
            workers,
            workers_needed,
            stalled_partitions,
        })
    }

    /// Finds the age of the oldest unhandled record, to within a tenth or 250 ms. It bisects with lookups of offsets by
    /// time, so that no record has to be fetched.
    async fn oldest_waiting_ms(&self, group: Group, ends: &[i64], committed: &[i64]) -> Result<Millis> {
        let time = now();
        let has_waited = async |age: Millis| {
            let since = self.ops.queue.offsets(group.topics(), Position::Time(time - age)).await?;
            Result::Ok((0..ends.len()).any(|partition| committed[partition] < since[partition].min(ends[partition])))
        };
        let (mut at_least, mut at_most) = (0, 250);
        while at_most < time && has_waited(at_most).await? {
            (at_least, at_most) = (at_most, at_most * 4);
        }
        while at_most - at_least > (at_most / 10).max(250) {
            let middle = at_least.midpoint(at_most);
            if has_waited(middle).await? { at_least = middle } else { at_most = middle }
        }
        Ok(at_least)
    }
}

impl Ops {
    /// What all gateways have refused in this hour and the last, by key and reason, latest first.
    pub async fn recent_refusals(&self) -> Result<Vec<RefusalCount>> {
        let mut counts = self.store.recent_refusals().await?;
        counts.sort_by_key(|count| std::cmp::Reverse(count.last_seen));
        counts.retain(|count| {
            self.only.as_ref().is_none_or(|only| count.key.as_ref().is_some_and(|key| key.1 == only.app))
        });
        let mut merged = BTreeMap::new();
        for count in counts {
            let more = count.count;
            merged
                .entry((count.key.clone(), count.reason.clone()))
                .or_insert(RefusalCount { count: 0, ..count })
                .count += more;
        }
        let mut merged: Vec<_> = merged.into_values().collect();
        merged.sort_by_key(|count| std::cmp::Reverse(count.last_seen));
        Ok(merged)
    }
}
