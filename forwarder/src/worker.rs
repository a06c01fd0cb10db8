//! Sending to one destination.
//!
//! A change that fails is set aside: it is saved in the store to be retried later. The cursor moves past a page once
//! each of its changes has been accepted, skipped or set aside, so a crash only repeats requests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hookmill_catalog::Destination;
use hookmill_clock::now;
use hookmill_model::{Identity, Millis, Receipt, Scope};
use hookmill_ops::destinations::{Endpoint, Failure, Forwarded};
use hookmill_ops::{Ops, OpsError, Result, millis};
use hookmill_proto::{ConnectorError, Reason};
use hookmill_store::{Collection, Retry};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::backoff::{Health, blames_the_change, retry_delay};
use crate::source::{self, Action, Page};

/// Once this many changes are waiting for a retry, new changes stay in the feed.
const MAX_RETRIES: usize = 100_000;
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// How long to wait for a request in flight when stopping.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// Timers are too coarse for a high rate limit, so sending may catch up on this much lost time.
const RATE_SLACK: Duration = Duration::from_millis(20);

/// The retry schedule, indexed by event and by due time.
#[derive(Default)]
struct Schedule {
    /// Each retry's due time, and whether to retry early once the destination recovers.
    by_event: HashMap<Identity, (Millis, bool)>,
    by_time: BTreeSet<(Millis, [u8; 12])>,
}

impl Schedule {
    fn add(&mut self, event: Identity, due_at: Millis, awaits_recovery: bool) {
        self.by_event.insert(event, (due_at, awaits_recovery));
        self.by_time.insert((due_at, event.0));
    }

    fn remove(&mut self, event: Identity) -> bool {
        self.by_event.remove(&event).is_some_and(|(due_at, _)| self.by_time.remove(&(due_at, event.0)))
    }

    fn hasten_after_outage(&mut self) {
        for event in Vec::from_iter(self.by_event.iter().filter(|(_, (_, awaits))| *awaits).map(|(event, _)| *event)) {
            self.remove(event);
            self.add(event, now(), false);
        }
    }
}

enum Work {
    /// A change from the feed. The flag says whether an earlier change to the same event is waiting for a retry.
    New(Box<Retry>, Action, bool),
    /// A retry of a change that is saved in the store.
    SetAside,
}

enum Ended {
    Taken,
    Skipped,
    /// The failure, and when the retry is due. The time is None if the change was given up.
    Failed(Failure, Option<Millis>),
}

/// Sends one change, and records in the store whether it needs a retry.
struct Sender<'a> {
    ops: &'a Ops,
    endpoint: Endpoint,
    scope: Scope,
}

impl Sender<'_> {
    async fn attempt(&self, event: Identity, work: Work) -> Result<Ended> {
        let (store, destination, scope) = (self.ops.store(), &self.endpoint.destination, self.scope);
        let (mut retry, action, has_row) = match work {
            Work::New(retry, action, has_row) => (*retry, action, has_row),
            Work::SetAside => {
                match store.retry(scope, destination.id, event).await?.filter(|retry| !retry.is_given_up()) {
                    Some(retry) => (retry, Action::Send, true),
                    None => return Ok(Ended::Skipped),
                }
            }
        };
        let new_receipt = || Receipt::new(now(), scope.app(), self.ops.queue().partition_in_turn(now()));
        let action = if self.ops.is_erased_since(scope, &retry.change).await? { Action::Skip } else { action };
        let ended = match action {
            Action::Skip => Ended::Skipped,
            Action::GiveUp(error) => {
                retry.receipt = new_receipt().as_bytes().to_vec().into();
                return self.ops.give_up(scope, destination, &retry, error).await.map(|()| Ended::Skipped);
            }
            Action::Send => match self
                .endpoint
                .send(&retry.webhook_id, retry.reshaped.as_ref().unwrap_or(&retry.change).clone())
                .await
            {
                Ok(_) => Ended::Taken,
                Err(failure) => {
                    let receipt = Receipt::from_bytes(&retry.receipt).unwrap_or_else(new_receipt);
                    return self.set_aside(retry, receipt, failure).await;
                }
            },
        };
        if has_row {
            store.remove_retry(scope, destination.id, &retry).await?;
        }
        Ok(ended)
    }

    async fn set_aside(&self, mut retry: Retry, receipt: Receipt, failure: Failure) -> Result<Ended> {
        let destination = &self.endpoint.destination;
        let give_up_at = receipt.received_at().saturating_add(destination.give_up_after_ms);
        (retry.attempts, retry.receipt, retry.last_failure) =
            (retry.attempts + 1, receipt.as_bytes().to_vec().into(), failure.message.clone());
        if now() >= give_up_at {
            let message = format!("given up after {} attempts; at the last, {}", retry.attempts, failure.message);
            self.ops
                .give_up(self.scope, destination, &retry, ConnectorError::new(Reason::Undelivered, "", message))
                .await?;
            return Ok(Ended::Failed(failure, None));
        }
        retry.due_at = now() + millis(retry_delay(retry.attempts, &failure, rand::random()));
        if failure.retry_after.is_none() {
            retry.due_at = retry.due_at.min(give_up_at);
        }
        self.ops.store().put_retry(self.scope, destination.id, &retry).await?;
        Ok(Ended::Failed(failure, Some(retry.due_at)))
    }
}

/// Decides which change to send next and when, and tracks the progress through the feed.
struct Outbox {
    destination: Arc<Destination>,
    /// New changes in feed order, each with the number of its page.
    queue: VecDeque<(u64, Identity, Retry, Action)>,
    /// For each page number, how many of its changes are unfinished, and the cursor after the page.
    pages: BTreeMap<u64, (usize, String)>,
    schedule: Schedule,
    /// The events that have a request in flight. A later change to the same event waits for that request.
    busy: HashSet<Identity>,
    health: Health,
    not_before: Instant,
    /// Retries and new changes alternate, so that failures of one kind alone cannot keep a destination marked as down.
    is_turn_of_retries: bool,
    progress: Forwarded,
}

impl Outbox {
    fn add_page(&mut self, Page { changes, cursor }: Page) {
        let number = self.pages.last_key_value().map_or(0, |(number, _)| number + 1);
        self.pages.insert(number, (changes.len(), cursor));
        self.queue.extend(changes.into_iter().map(|(retry, action)| (number, retry.key(), retry, action)));
        self.advance();
    }

    fn advance(&mut self) {
        while let Some(page) = self.pages.first_entry().filter(|page| page.get().0 == 0) {
            self.progress.cursor = Some(page.remove().1);
        }
    }

    fn has_room(&self) -> bool {
        self.busy.len() < if self.health.is_down() { 1 } else { self.destination.concurrency.get().into() }
    }

    fn has_new_change(&self) -> bool {
        self.schedule.by_event.len() < MAX_RETRIES
            && self.queue.front().is_some_and(|(_, event, ..)| !self.busy.contains(event))
    }

    /// Returns when `take` will next have work, or None if a request has to end or a page has to arrive first.
    fn next_time(&self) -> Option<Instant> {
        let retry_due = self
            .schedule
            .by_time
            .first()
            .map(|(due_at, _)| Instant::now() + Duration::from_millis((due_at - now()).max(0) as u64));
        let due = if self.has_new_change() { Some(self.not_before) } else { retry_due };
        due.filter(|_| self.has_room()).map(|due| due.max(self.not_before))
    }

    fn take(&mut self) -> Option<(Option<u64>, Identity, Work)> {
        if !self.has_room() || Instant::now() < self.not_before {
            return None;
        }
        self.is_turn_of_retries = !self.is_turn_of_retries;
        let due =
            self.schedule.by_time.first().filter(|(due_at, _)| *due_at <= now()).map(|(_, event)| Identity(*event));
        let (page, event, work) = match due.filter(|_| self.is_turn_of_retries || !self.has_new_change()) {
            Some(event) => (None, event, Work::SetAside),
            None if self.has_new_change() => {
                let (page, event, retry, action) = self.queue.pop_front()?;
                (Some(page), event, Work::New(retry.into(), action, self.schedule.by_event.contains_key(&event)))
            }
            None => return None,
        };
        if let Some(rate) =
            self.destination.rate.filter(|_| matches!(work, Work::SetAside | Work::New(_, Action::Send, _)))
        {
            self.not_before = self.not_before.max(Instant::now() - RATE_SLACK) + Duration::from_secs(1) / rate.get();
        }
        self.schedule.remove(event);
        self.busy.insert(event);
        Some((page, event, work))
    }

    fn end(&mut self, page: Option<u64>, event: Identity, was_probe: bool, ended: Ended) {
        self.busy.remove(&event);
        page.into_iter().for_each(|page| self.pages.entry(page).or_default().0 -= 1);
        self.advance();
        let result = match ended {
            Ended::Skipped => "skipped",
            Ended::Taken => {
                if std::mem::take(&mut self.health).is_down() {
                    self.schedule.hasten_after_outage();
                }
                (self.progress.sent, self.progress.last_success) = (self.progress.sent + 1, Some(now()));
                "taken"
            }
            Ended::Failed(failure, due_at) => {
                self.not_before =
                    self.not_before.max(Instant::now() + self.health.failed(&failure, was_probe, rand::random()));
                due_at.into_iter().for_each(|due_at| {
                    self.schedule.add(event, due_at, !blames_the_change(&failure) && failure.retry_after.is_none())
                });
                let Destination { app, ref name, .. } = *self.destination;
                if due_at.is_none() {
                    tracing::warn!(app, destination = name, "a change was given up: {}", failure.message);
                } else if self.health.is_down() && !self.progress.is_down {
                    tracing::warn!(app, destination = name, "the destination is down: {}", failure.message);
                }
                self.progress.last_failure = Some((now(), failure.message));
                if due_at.is_some() { "failed" } else { "given_up" }
            }
        };
        metrics::counter!("hookmill_forwarded_total", "result" => result).increment(1);
        (self.progress.is_down, self.progress.retrying) = (self.health.is_down(), self.schedule.by_event.len() as u64);
    }
}

/// Stores the progress. A forwarder that wakes from a freeze loses to its successor, whose version is higher.
async fn save(ops: &Ops, id: u64, progress: Forwarded) -> Result<()> {
    Ok(ops.store().put_document(Collection::Destinations, &id.to_string(), progress.version, &progress).await?)
}

/// Forwards to one destination until `stop`. An error means that Hookmill's own back ends failed, and calling it again
/// resumes from the stored cursor.
pub async fn run(ops: &Ops, destination: Arc<Destination>, scope: Scope, stop: &CancellationToken) -> Result<()> {
    let sender = &Sender { ops, endpoint: Endpoint::of(destination.clone()).map_err(OpsError::Failed)?, scope };
    let (mut saved, mut schedule) = (ops.forwarded(&destination).await?, Schedule::default());
    for (event, due_at) in ops.store().retries(scope, destination.id, |retry| Some((retry.key(), retry.due_at))).await?
    {
        schedule.add(event, due_at, true);
    }
    let (pages, mut next_pages) = tokio::sync::mpsc::channel(1);
    let mut source = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(source::read(
        ops.feed_for(&destination, &saved).await?,
        destination.clone(),
        pages,
    )));
    let (queue, pages, busy, health) = Default::default();
    let mut outbox = Outbox {
        destination: destination.clone(),
        queue,
        pages,
        schedule,
        busy,
        health,
        not_before: Instant::now(),
        is_turn_of_retries: false,
        progress: saved.clone(),
    };
    let (mut attempts, mut saves, mut next_save) = (FuturesUnordered::new(), FuturesUnordered::new(), Instant::now());
    loop {
        while let Some((page, event, work)) = outbox.take() {
            let was_probe = outbox.health.is_down();
            attempts
                .push(async move { sender.attempt(event, work).await.map(|ended| (page, event, was_probe, ended)) });
        }
        let next_time = outbox.next_time();
        tokio::select! {
            Some(attempt) = attempts.next() => {
                let (page, event, was_probe, ended) = attempt?;
                outbox.end(page, event, was_probe, ended);
            }
            Some(page) = next_pages.recv(), if outbox.queue.is_empty() => outbox.add_page(page),
            () = async { sleep_until(next_time.unwrap_or_else(Instant::now)).await }, if next_time.is_some() => {}
            () = async { sleep_until(next_save).await }, if saves.is_empty() && outbox.progress != saved => {
                (outbox.progress.version, next_save) = (outbox.progress.version + 1, Instant::now() + SAVE_INTERVAL);
                saved = outbox.progress.clone();
                saves.push(save(ops, destination.id, saved.clone()));
            }
            Some(stored) = saves.next() => stored?,
            read = &mut source => return read.map_err(|error| OpsError::Failed(error.to_string()))?,
            () = stop.cancelled() => break,
        }
    }
    while let Ok(Some(attempt)) = timeout(STOP_PATIENCE, attempts.next()).await {
        let (page, event, was_probe, ended) = attempt?;
        outbox.end(page, event, was_probe, ended);
    }
    outbox.progress.version += 1;
    save(ops, destination.id, outbox.progress).await
}
