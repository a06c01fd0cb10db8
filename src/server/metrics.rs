//! The list of metrics, and the gauges that describe the whole pipeline.

use hookmill_ops::{Monitor, Ops};
use hookmill_queue::{Group, Topic};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const SECONDS_BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// Name, kind, labels and meaning. `docs/metrics.md` is made from it.
#[rustfmt::skip]
pub const METRICS: [(&str, Kind, &str, &str); 37] = [
    ("hookmill_deliveries_accepted_total", Kind::Counter, "connector", "Deliveries acknowledged to their senders"),
    ("hookmill_refusals_total", Kind::Counter, "key, reason", "Requests refused, by the key's id (or none) and the reason"),
    ("hookmill_refused_not_kept_total", Kind::Counter, "key", "Deliveries that failed their signature and were not kept: past the key's budget, or with the store away"),
    ("hookmill_key_last_delivery_timestamp_seconds", Kind::Gauge, "key, app", "Whole pipeline: when a webhook was last accepted with a key, for the 500 quietest keys; `app` is an id"),
    ("hookmill_publish_seconds", Kind::Histogram, "", "Time from publishing a delivery to its acknowledgement"),
    ("hookmill_connections", Kind::Gauge, "", "Open connections of senders"),
    ("hookmill_body_bytes_in_flight", Kind::Gauge, "", "Bytes of bodies being read or published"),
    ("hookmill_spool_bytes", Kind::Gauge, "", "Bytes in the spool that Kafka does not have yet"),
    ("hookmill_spooled_total", Kind::Counter, "", "Deliveries that went to the spool"),
    ("hookmill_stale_reads_total", Kind::Counter, "", "Reads that stopped waiting for the pipeline"),
    ("hookmill_events_converted_total", Kind::Counter, "connector", "Events published by this converter, repeats included"),
    ("hookmill_dead_letters_total", Kind::Counter, "connector, reason", "Items that failed in this converter, repeats and replays included"),
    ("hookmill_deferred_total", Kind::Counter, "connector", "Deliveries set aside because their filter is slow"),
    ("hookmill_apps_with_slow_filters", Kind::Gauge, "", "Whole pipeline: apps that have deliveries set aside, which are in no backlog"),
    ("hookmill_records_handled_total", Kind::Counter, "stage", "Records that this worker has handled"),
    ("hookmill_batch_seconds", Kind::Histogram, "stage", "Time to handle and commit a batch"),
    ("hookmill_stage_retries_total", Kind::Counter, "stage", "Batches that failed and were tried again"),
    ("hookmill_assigned_partitions", Kind::Gauge, "stage", "Partitions that this worker reads"),
    ("hookmill_forwarded_total", Kind::Counter, "result", "Changes that this forwarder has dealt with: `taken`, `skipped`, `failed` (each attempt) or `given_up`"),
    ("hookmill_assigned_destinations", Kind::Gauge, "", "Destinations that this forwarder sends to"),
    ("hookmill_destinations", Kind::Gauge, "state", "Whole pipeline: destinations that are `active`, `down` or `paused`"),
    ("hookmill_forward_retries", Kind::Gauge, "", "Whole pipeline: changes that have failed and will be sent again"),
    ("hookmill_records_lost_total", Kind::Counter, "topic", "Records that something else removed before they were handled"),
    ("hookmill_records_unreadable_total", Kind::Counter, "topic", "Records skipped because Hookmill did not write them"),
    ("hookmill_backlog_records", Kind::Gauge, "stage", "Whole pipeline: records waiting for the stage"),
    ("hookmill_oldest_waiting_seconds", Kind::Gauge, "stage", "Whole pipeline: the age of the oldest of them"),
    ("hookmill_arrival_rate", Kind::Gauge, "stage", "Whole pipeline: records a second that reach the stage"),
    ("hookmill_drain_rate", Kind::Gauge, "stage", "Whole pipeline: records a second that the stage handles"),
    ("hookmill_workers", Kind::Gauge, "stage", "Whole pipeline: members of the stage's group"),
    ("hookmill_workers_needed", Kind::Gauge, "stage", "Whole pipeline: workers to keep up and clear the backlog in a minute, at the rate of one when last saturated"),
    ("hookmill_stalled_partitions", Kind::Gauge, "stage", "Whole pipeline: partitions with records waiting and no commit for 30 s"),
    ("hookmill_open_dead_letters", Kind::Gauge, "", "Whole pipeline: dead letters that are open"),
    ("hookmill_queue_up", Kind::Gauge, "", "1 if this process's last look at the queue succeeded; if not, the whole pipeline's gauges are old"),
    ("hookmill_store_up", Kind::Gauge, "", "The same for the store"),
    ("hookmill_failing_chores", Kind::Gauge, "chore", "Whole pipeline: 1 for `trim` if the topics cannot be trimmed; for `removal`, the apps whose old rows cannot be removed"),
    ("hookmill_consumer_backlog_records", Kind::Gauge, "", "Whole pipeline: the largest backlog of another program's group on the events topic"),
    ("hookmill_consumers_past_limit", Kind::Gauge, "", "Whole pipeline: such groups that are further behind than --keep-unconsumed"),
];

pub fn install() -> anyhow::Result<PrometheusHandle> {
    let exporter = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
    for (name, kind, _, meaning) in METRICS {
        match kind {
            Kind::Counter => describe_counter!(name, meaning),
            Kind::Gauge => describe_gauge!(name, meaning),
            Kind::Histogram => describe_histogram!(name, meaning),
        }
    }
    // An alert on an increase misses the first one unless the counter starts at 0.
    for topic in Topic::ALL {
        counter!("hookmill_records_lost_total", "topic" => topic.name()).absolute(0);
        counter!("hookmill_records_unreadable_total", "topic" => topic.name()).absolute(0);
    }
    for group in Group::ALL {
        counter!("hookmill_stage_retries_total", "stage" => group.name()).absolute(0);
    }
    counter!("hookmill_stale_reads_total").absolute(0);
    Ok(exporter)
}

/// Formats this gauge directly, since the exporter would keep reporting it for a key that has been deleted.
pub async fn last_deliveries(ops: &Ops) -> String {
    const NAME: &str = "hookmill_key_last_delivery_timestamp_seconds";
    const MAX_KEYS: usize = 500;
    let keys = tokio::time::timeout(std::time::Duration::from_millis(500), ops.last_deliveries())
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default();
    let lines = keys
        .iter()
        .take(MAX_KEYS)
        .map(|(key, time)| format!("{NAME}{{key=\"{}\",app=\"{}\"}} {}\n", key.id, key.app, time / 1000));
    format!(
        "# HELP {NAME} When a webhook was last accepted with a key\n# TYPE {NAME} gauge\n{}",
        String::from_iter(lines)
    )
}

async fn report_destinations(ops: &Ops) -> hookmill_ops::Result<()> {
    let (snapshot, progress) = (ops.snapshot(), ops.all_forwarded().await?);
    let destinations = Vec::from_iter(
        snapshot.destinations.values().map(|it| (it, progress.get(&it.id.to_string()).cloned().unwrap_or_default())),
    );
    for state in ["active", "down", "paused"] {
        gauge!("hookmill_destinations", "state" => state)
            .set(destinations.iter().filter(|(it, progress)| progress.state(it) == state).count() as f64);
    }
    gauge!("hookmill_forward_retries")
        .set(destinations.iter().map(|(_, progress)| progress.retrying).sum::<u64>() as f64);
    Ok(())
}

pub async fn watch(ops: Ops, monitor: Monitor, exporter: PrometheusHandle) {
    let upkeep = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            exporter.run_upkeep();
        }
    };
    let sampling = async {
        loop {
            let (sampled, _old_if_the_store_is_away) =
                tokio::join!(monitor.sample(), tokio::time::timeout(Monitor::INTERVAL / 2, report_destinations(&ops)));
            gauge!("hookmill_queue_up").set(u8::from(sampled.is_ok()));
            match sampled {
                Ok(status) => report(&status),
                Err(error) => tracing::debug!(%error, "could not sample the pipeline"),
            }
            tokio::time::sleep(Monitor::INTERVAL).await;
        }
    };
    tokio::join!(upkeep, sampling);
}

fn report(status: &hookmill_ops::Status) {
    for stage in &status.stages {
        for (name, value) in [
            ("hookmill_backlog_records", stage.backlog as f64),
            ("hookmill_oldest_waiting_seconds", stage.oldest_waiting_seconds),
            ("hookmill_arrival_rate", stage.arrival_rate),
            ("hookmill_drain_rate", stage.drain_rate),
            ("hookmill_workers", stage.workers as f64),
            ("hookmill_workers_needed", stage.workers_needed as f64),
            ("hookmill_stalled_partitions", stage.stalled_partitions as f64),
        ] {
            gauge!(name, "stage" => stage.stage.clone()).set(value);
        }
    }
    gauge!("hookmill_apps_with_slow_filters").set(status.slow_apps.len() as f64);
    gauge!("hookmill_store_up").set(u8::from(status.open_letters.is_some()));
    if let Some(open) = status.open_letters {
        let (chores, consumers) = (&status.chores, &status.chores.consumers);
        gauge!("hookmill_open_dead_letters").set(open as f64);
        gauge!("hookmill_failing_chores", "chore" => "trim").set(u8::from(chores.trim_failure.is_some()));
        gauge!("hookmill_failing_chores", "chore" => "removal").set(chores.removal_failures.len() as f64);
        gauge!("hookmill_consumer_backlog_records")
            .set(consumers.iter().map(|(_, backlog, _)| *backlog).max().unwrap_or(0) as f64);
        gauge!("hookmill_consumers_past_limit")
            .set(consumers.iter().filter(|(.., is_waited_for)| !is_waited_for).count() as f64);
    }
}
