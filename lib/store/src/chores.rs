//! Status that one process stores for the others to read.

use hookmill_model::{AppId, Millis};
use serde::{Deserialize, Serialize};

use crate::{Result, Store};

const REPORT_KEY: &str = "chores";
const QUEUE_REACHED_KEY: &str = "queue-reached";

/// The status of the janitor, the task in one sink that trims topics and removes rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChoreReport {
    pub trim_failure: Option<String>,
    pub removal_failures: Vec<(AppId, String)>,
    /// The other consumer groups of the events topic, each with its backlog and whether trimming waits for it.
    pub consumers: Vec<(String, u64, bool)>,
    /// The longest that a handled record stays on any topic.
    pub longest_retention_ms: Option<Millis>,
    /// The time from which the deliveries topic is complete, or None if it has never been trimmed.
    pub archive_since: Option<Millis>,
}

impl Store {
    pub async fn chore_report(&self) -> Result<ChoreReport> {
        self.meta(REPORT_KEY).await
    }

    pub async fn set_chore_report(&self, report: &ChoreReport) -> Result<()> {
        self.replace_meta(REPORT_KEY, report).await
    }

    /// When some process last reached the queue, by its own clock.
    pub async fn queue_reached_at(&self) -> Result<Millis> {
        self.meta(QUEUE_REACHED_KEY).await
    }

    pub async fn note_queue_reached(&self) -> Result<()> {
        self.replace_meta(QUEUE_REACHED_KEY, &self.clock.now()).await
    }
}
