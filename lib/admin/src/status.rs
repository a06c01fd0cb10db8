//! How the pipeline is doing.

use std::time::Duration;

use clap::Args;
use hookmill_ops::Monitor;
pub use hookmill_ops::{ArchiveSize, StageStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::destinations::{DestinationInfo, ListDestinations};
use crate::{Caller, Result, Route, Time, UseCase};

/// The time between two of a server's samples.
pub const SAMPLE_INTERVAL: Duration = Monitor::INTERVAL;
/// How long a stage that is behind is watched, to see how fast it drains.
const RATE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub time: Time,
    pub stages: Vec<StageStatus>,
    /// None while the store is away.
    pub open_letters: Option<u64>,
    /// What needs an operator although the stages keep up.
    pub problems: Vec<String>,
}

impl Sample {
    fn of(caller: &Caller, status: hookmill_ops::Status) -> Self {
        let slow = status.slow_apps.iter().map(|app| {
            format!(
                "Deliveries of the app {} wait for a slow filter.",
                hookmill_proto::quote(&caller.ops.app_name(*app))
            )
        });
        Self {
            time: Time(status.time),
            problems: caller.ops.chore_problems(&status.chores).into_iter().chain(slow).collect(),
            stages: status.stages,
            open_letters: status.open_letters,
        }
    }
}

/// Get this server's samples of the pipeline, one each 5 seconds for up to an hour
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListSamples {}

impl UseCase for ListSamples {
    type Response = Vec<Sample>;
    const ROUTE: Route = Route::read("/status/samples").spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Vec<Sample>> {
        Ok(caller.admin.monitor.history().into_iter().map(|status| Sample::of(caller, status)).collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replication {
    pub replication_of: String,
    pub replicas: usize,
    pub members: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consumer {
    pub consumer_group: String,
    pub unread: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub sample: Sample,
    pub replication: Vec<Replication>,
    /// Other programs' groups on the events topic.
    pub consumers: Vec<Consumer>,
    pub forwarders: usize,
    pub destinations: Vec<DestinationInfo>,
    pub archive: ArchiveSize,
    /// Set once the archive has been trimmed: the time from which it is whole.
    pub archive_since: Option<Time>,
}

/// Show each stage's backlog, rate and workers
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ShowStatus {
    /// The number of replicas that is accepted; by default as many as the cluster allows, up to 3
    #[arg(skip)]
    pub replication: Option<u16>,
}

impl UseCase for ShowStatus {
    type Response = Status;
    const ROUTE: Route = Route::read("/status").spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Status> {
        let monitor = Monitor::new(caller.ops.clone());
        let sampled = async {
            let first = monitor.sample().await?;
            if !first.stages.iter().any(|stage| stage.workers > 0 && stage.is_behind()) {
                return Ok(first);
            }
            tokio::time::sleep(RATE_INTERVAL).await;
            monitor.sample().await
        };
        let (status, health, archive) = tokio::try_join!(sampled, caller.ops.health(), caller.ops.archive_size())?;
        let mut sample = Sample::of(caller, status);
        let (destinations, forwarders) =
            (caller.call(ListDestinations::default()).await?, caller.ops.forwarders().await?);
        if forwarders == 0 && !destinations.is_empty() {
            sample.problems.push("No forwarder is running, so destinations get nothing.".into());
        }
        sample.problems.splice(..0, health.replication_problems(self.replication));
        let replication = health.replication.iter().map(|(of, it)| Replication {
            replication_of: (*of).into(),
            replicas: it.replicas,
            members: it.members,
        });
        let consumers = health
            .chores
            .consumers
            .iter()
            .map(|(group, unread, _)| Consumer { consumer_group: group.clone(), unread: *unread });
        Ok(Status {
            sample,
            replication: replication.collect(),
            consumers: consumers.collect(),
            forwarders,
            destinations,
            archive,
            archive_since: health.chores.archive_since.map(Time),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusals {
    pub refusal: String,
    pub key: Option<String>,
    pub app: Option<String>,
    pub count: u64,
    pub last_seen: Time,
    pub message: String,
}

/// Count what the gateways refused in this hour and the last, by key and reason
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListRefusals {}

impl UseCase for ListRefusals {
    type Response = Vec<Refusals>;
    const ROUTE: Route = Route::read("/refusals");

    async fn run(self, caller: &Caller) -> Result<Vec<Refusals>> {
        let described = |count: hookmill_store::RefusalCount| {
            let (key, app) = count.key.map(|(key, app)| (key, caller.ops.app_name(app))).unzip();
            Refusals {
                refusal: count.reason,
                key,
                app,
                count: count.count,
                last_seen: Time(count.last_seen),
                message: count.message,
            }
        };
        Ok(caller.ops.recent_refusals().await?.into_iter().map(described).collect())
    }
}
