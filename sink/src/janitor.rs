//! The janitor trims the topics and removes expired and deleted rows. One sink runs it, but two at once do no harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use hookmill_catalog::{App, Catalog};
use hookmill_clock::Clock;
use hookmill_model::{AppId, Deferred, Millis, Retention, Scope};
use hookmill_queue::{Group, Membership, Outage, Position, Queue, Topic};
use hookmill_store::{ChoreReport, KEEP_REFUSED_MS, Store};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use hookmill_queue::SinkMetadata;

const TICK: Duration = Duration::from_secs(1);
const MAX_TRIM_INTERVAL: Duration = Duration::from_secs(60);
const MAX_EXPIRY_INTERVAL_MS: Millis = 3_600_000;
/// An erasure is remembered at least this long, since a sender's retry can put the person's body in the archive again.
const KEEP_ERASURE_MS: Millis = 30 * 24 * 3_600_000;
const RETRY_AFTER_MS: Millis = 10_000;

/// The delay before a deleted scope is purged. By then no batch that began before the deletion is still being written,
/// and the deleting command has had time to purge the scope itself.
const PURGE_AFTER_MS: Millis = 60_000;

pub struct Janitor {
    pub store: Store,
    pub queue: Queue,
    pub catalog: Catalog,
    pub clock: Clock,
    pub retention: TopicRetention,
}

/// How long records stay on the topics.
#[derive(Clone, Copy, Default)]
pub struct TopicRetention {
    pub processed: Duration,
    /// The retention of the deliveries topic, which is the archive. `processed` applies instead if it is longer.
    pub deliveries: Duration,
    /// The retention of events that another program's consumer group has yet to read.
    pub unconsumed: Duration,
}

impl TopicRetention {
    fn archive(self) -> Duration {
        self.deliveries.max(self.processed)
    }
}

/// The times, by this janitor's clock, that decide when each sweep is due. They are compared by absolute difference, so
/// that setting the clock back postpones nothing.
#[derive(Default)]
pub(crate) struct Schedule {
    abandoned_since: HashMap<Scope, Millis>,
    expired_at: HashMap<AppId, Millis>,
    failures: BTreeMap<AppId, (Millis, String)>,
}

impl Janitor {
    pub async fn run(self, membership: Arc<Membership>, shutdown: CancellationToken) {
        let report = Mutex::new(ChoreReport::default());
        let trims = async {
            loop {
                wait_for_turn(TICK, &membership).await;
                let trimmed = async { Ok::<_, Outage>((self.trim().await?, self.note_archive().await?)) }
                    .await
                    .inspect_err(|error| tracing::warn!(%error, "could not trim the topics"));
                match trimmed {
                    Ok((consumers, archive_since)) => {
                        let mut report = report.lock();
                        let longest = self.retention.archive().max(if consumers.is_empty() {
                            Duration::ZERO
                        } else {
                            self.retention.unconsumed
                        });
                        (report.archive_since, report.longest_retention_ms) =
                            (archive_since, Some(longest.as_millis() as Millis));
                        (report.consumers, report.trim_failure) = (consumers, None);
                    }
                    Err(error) => report.lock().trim_failure = Some(error.to_string()),
                }
                tokio::time::sleep((self.retention.processed / 10).min(MAX_TRIM_INTERVAL)).await;
            }
        };
        let sweeps = async {
            let mut schedule = Schedule::default();
            loop {
                wait_for_turn(TICK, &membership).await;
                self.sweep(&mut schedule).await;
                report.lock().removal_failures =
                    schedule.failures.iter().map(|(app, (_, error))| (*app, error.clone())).collect();
            }
        };
        let reports = async {
            loop {
                wait_for_turn(2 * TICK, &membership).await;
                let report = report.lock().clone();
                if self.store.chore_report().await.is_ok_and(|stored| stored != report) {
                    // The next turn tries again.
                    let _stored = self.store.set_chore_report(&report).await;
                }
            }
        };
        shutdown.run_until_cancelled(futures::future::join3(trims, sweeps, reports)).await;
    }

    /// Trims the topics, and returns the other consumer groups in the form of `ChoreReport::consumers`.
    pub(crate) async fn trim(&self) -> Result<Vec<(String, u64, bool)>, Outage> {
        let ago = |age: Duration| self.clock.now().saturating_sub_unsigned(age.as_millis() as u64);
        let (consumers, unconsumed) = self.other_consumers(ago(self.retention.unconsumed)).await?;
        for group in Group::ALL {
            // Keep what a sink would read again after a crash of the store, and what a converter has deferred.
            let keep_from = |checkpoint: &hookmill_queue::Checkpoint| {
                let needed =
                    SinkMetadata::of(checkpoint).synced.min(Deferred::parse(&checkpoint.metadata).first_of(None));
                match checkpoint.partition {
                    (Topic::Events, partition) => needed.min(unconsumed[usize::from(partition)]),
                    _ => needed,
                }
            };
            let keep_from = Vec::from_iter(self.queue.checkpoints(group).await?.iter().map(keep_from));
            let kept = if group == Group::Converter { self.retention.archive() } else { self.retention.processed };
            self.queue.trim(group.topics(), ago(kept), &keep_from).await?;
        }
        Ok(consumers)
    }

    /// Forgets old erasures whose deliveries have been trimmed from the archive. Returns the time from which the
    /// archive is complete, or None if it has never been trimmed.
    async fn note_archive(&self) -> Result<Option<Millis>, Outage> {
        let (snapshot, starts) =
            (self.catalog.snapshot(), self.queue.offsets(&[Topic::Deliveries], Position::Start).await?);
        for (name, erasure) in &snapshot.erasures {
            if self.has_passed(KEEP_ERASURE_MS, erasure.at)
                && starts.iter().zip(&erasure.ends).all(|(start, end)| start >= end)
            {
                self.catalog
                    .edit(|edit| {
                        edit.forget_erasure(name);
                        Ok(())
                    })
                    .await?;
            }
        }
        let cutoff = self.clock.now().saturating_sub_unsigned(self.retention.archive().as_millis() as u64);
        // The time never moves back, since raising the retention restores nothing that was trimmed.
        let noted = self.store.chore_report().await.ok().and_then(|report| report.archive_since);
        Ok(starts.iter().any(|start| *start > snapshot.namespace.offset_base).then_some(cutoff).max(noted))
    }

    /// Returns the other consumer groups of the events topic, and for each partition the first offset that one of them
    /// has yet to read. Records from before `since` are not kept for them.
    async fn other_consumers(&self, since: Millis) -> Result<(Vec<(String, u64, bool)>, Vec<i64>), Outage> {
        let (mut consumers, mut needed) = (Vec::new(), vec![i64::MAX; self.queue.partitions().into()]);
        let groups = self.queue.other_consumers().await?;
        if groups.is_empty() {
            return Ok((consumers, needed));
        }
        let offsets = |position| self.queue.offsets(&[Topic::Events], position);
        let (starts, kept, ends) =
            tokio::try_join!(offsets(Position::Start), offsets(Position::Time(since)), offsets(Position::End))?;
        for (name, commits) in groups {
            let (mut backlog, mut is_waited_for) = (0, true);
            for (at, commit) in commits.into_iter().enumerate() {
                let next = commit.unwrap_or(starts[at]);
                backlog += (ends[at] - next).max(0) as u64;
                is_waited_for &= next >= kept[at];
                needed[at] = needed[at].min(next.max(kept[at]));
            }
            consumers.push((name, backlog, is_waited_for));
        }
        consumers.sort();
        Ok((consumers, needed))
    }

    /// Removes each app's deleted and expired rows. A failure in one app does not hold up the others.
    pub(crate) async fn sweep(&self, schedule: &mut Schedule) {
        let snapshot = self.catalog.snapshot();
        for app in snapshot.apps_ever().filter(|_| !snapshot.is_upgrading()) {
            if schedule.failures.get(&app.id).is_none_or(|(failed, _)| self.has_passed(RETRY_AFTER_MS, *failed)) {
                schedule.failures.remove(&app.id);
                if let Err(error) = self.sweep_app(app, schedule).await {
                    tracing::warn!(app = app.id, %error, "could not remove old rows");
                    schedule.failures.insert(app.id, (self.clock.now(), error.to_string()));
                }
            }
        }
    }

    async fn sweep_app(&self, app: &App, schedule: &mut Schedule) -> Result<(), Outage> {
        for scope in app.abandoned_scopes() {
            let since = *schedule.abandoned_since.entry(scope).or_insert(self.clock.now());
            if self.has_passed(PURGE_AFTER_MS, since) {
                self.check_format().await?;
                self.store.purge(scope).await?;
                self.catalog.scrub(&self.queue).await?;
                self.catalog
                    .edit(|edit| {
                        edit.forget_scope(scope);
                        Ok(())
                    })
                    .await?;
                schedule.abandoned_since.remove(&scope);
            }
        }

        let interval = (app.retention_ms.unwrap_or(Millis::MAX) / 10).min(MAX_EXPIRY_INTERVAL_MS);
        if schedule.expired_at.get(&app.id).is_none_or(|last| self.has_passed(interval, *last)) {
            self.check_format().await?;
            // The latest setting, since a long sweep of other apps may have outlasted a change.
            if let Some(app) = self.catalog.refresh().await?.app(app.id) {
                let cutoff = app.retention().kept_since(self.clock.now());
                for scope in app.scopes() {
                    self.store.expire_refused(scope, cutoff.max(self.clock.now() - KEEP_REFUSED_MS)).await?;
                    if app.retention() != Retention::default() {
                        self.store.expire(scope, cutoff).await?;
                    }
                }
            }
            schedule.expired_at.insert(app.id, self.clock.now());
        }
        Ok(())
    }

    /// Fails if the store still holds format 1. A store that was restored from a backup can be older than the catalog.
    async fn check_format(&self) -> Result<(), Outage> {
        match self.store.layout().await? {
            Some(layout) if layout.holds_format_1() => {
                Err("the store holds rows of format 1: run `hookmill migrate --finish`".into())
            }
            _ => Ok(()),
        }
    }

    fn has_passed(&self, interval: Millis, since: Millis) -> bool {
        (self.clock.now() - since).abs() >= interval
    }
}

async fn wait_for_turn(interval: Duration, membership: &Membership) {
    tokio::time::sleep(interval).await;
    while !membership.leads() {
        tokio::time::sleep(TICK).await;
    }
}
