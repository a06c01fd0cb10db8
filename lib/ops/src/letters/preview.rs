//! What a replay would do, without writing anything.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hookmill_connectors::{Conversion, check_connector};
use hookmill_model::{LetterId, event};
use hookmill_proto::Delivery;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Selection;
use crate::conversions::{Conversions, Jobs};
use crate::{Ops, OpsError, Result};

const MAX_SAMPLES: usize = 3;
const MAX_CAUSES: usize = 50;
const STEP_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StillFailing {
    pub count: u64,
    pub connector: String,
    pub reason: String,
    pub field: String,
    /// Of one of them.
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// Letters that would give an event.
    pub recovered: u64,
    /// Letters that would close with none.
    pub ignored: u64,
    pub still_dead: u64,
    /// The events that a replay would store, and a few of them.
    pub events: u64,
    pub samples: Vec<Box<RawValue>>,
    /// Why the rest still fail, commonest first; the first 50 causes met.
    pub causes: Vec<StillFailing>,
    /// Set if there are older letters: give it as `before` to go on.
    pub next: Option<LetterId>,
}

/// Adds a failure to `causes`, keeping them sorted with the most frequent first.
pub(crate) fn add_cause(causes: &mut Vec<StillFailing>, more: StillFailing) {
    let is_same = |known: &StillFailing| {
        (&known.connector, &known.reason, &known.field) == (&more.connector, &more.reason, &more.field)
    };
    match causes.iter().position(is_same) {
        Some(at) => causes[at].count += more.count,
        None if causes.len() < MAX_CAUSES => causes.push(more),
        None => {}
    }
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
}

impl StillFailing {
    pub(crate) fn of(delivery: &Delivery, error: hookmill_proto::ConnectorError) -> Self {
        Self {
            count: 1,
            connector: delivery.connector.clone(),
            reason: error.reason().name().into(),
            field: error.field,
            message: error.message,
        }
    }
}

impl Preview {
    pub fn letters(&self) -> u64 {
        self.recovered + self.ignored + self.still_dead
    }

    /// Merges in the preview of the next page.
    pub fn extend(&mut self, later: Self) {
        (self.recovered, self.ignored) = (self.recovered + later.recovered, self.ignored + later.ignored);
        (self.still_dead, self.events, self.next) =
            (self.still_dead + later.still_dead, self.events + later.events, later.next);
        self.samples.extend(later.samples.into_iter().take(MAX_SAMPLES - self.samples.len()));
        later.causes.into_iter().for_each(|cause| add_cause(&mut self.causes, cause));
    }

    fn add(&mut self, delivery: &Delivery, conversion: Conversion) {
        let letters = delivery.items.len().max(1);
        let still_dead = letters.min(conversion.errors.len());
        let recovered = (letters - still_dead).min(conversion.events.len());
        self.recovered += recovered as u64;
        self.ignored += (letters - still_dead - recovered) as u64;
        self.still_dead += still_dead as u64;
        self.events += conversion.events.len() as u64;
        let room = MAX_SAMPLES - self.samples.len();
        let sample = |converted: &hookmill_connectors::ConvertedEvent| {
            serde_json::from_slice(&event::to_json(&converted.event)).ok()
        };
        self.samples.extend(conversion.events.iter().take(room).filter_map(sample));
        conversion.errors.into_iter().for_each(|error| add_cause(&mut self.causes, StillFailing::of(delivery, error)));
    }
}

impl Ops {
    /// Previews a replay of the newest selected letters with the filter `candidate`, or else with their current
    /// connectors. It stops after about `most` letters, or once `patience` has elapsed.
    pub async fn preview(
        &self,
        selection: &Selection,
        candidate: Option<Arc<str>>,
        most: u64,
        patience: Duration,
    ) -> Result<Preview> {
        candidate.as_deref().map_or(Ok(()), check_connector).map_err(OpsError::Invalid)?;
        let (started, mut letters) = (Instant::now(), self.letters(selection, usize::MAX).await?);
        let (conversions, mut preview, mut last) = (Conversions::new(&self.snapshot()), Preview::default(), None);
        while let Some(bundles) = letters.next_bundles().await? {
            if last.is_some() && (preview.letters() >= most || started.elapsed() > patience) {
                return Ok(Preview { next: last, ..preview });
            }
            last = bundles.last().and_then(|bundle| bundle.letters.last()).map(|letter| letter.id);
            let (mut step, mut bytes) = (Jobs::new(), 0);
            for (bundle, left) in bundles.iter().zip((0..bundles.len()).rev()) {
                match self.replay_record(bundle).await? {
                    Some(mut delivery) => {
                        let installed =
                            || self.snapshot().filter_of(&delivery).map(|(_, version)| version.source.clone());
                        bytes += delivery.body.len();
                        let filter = candidate.clone().or_else(installed);
                        if candidate.is_some() {
                            // A candidate filter is not installed, so it has no version.
                            delivery.filter_version = 0;
                        }
                        step.push_back((delivery, filter));
                    }
                    None => preview.still_dead += bundle.letters.len() as u64,
                }
                if bytes > STEP_BYTES || left == 0 {
                    while let Some(done) = conversions.step(&mut step).await? {
                        done.into_iter().for_each(|(delivery, conversion)| preview.add(&delivery, conversion));
                    }
                    bytes = 0;
                }
            }
        }
        Ok(preview)
    }
}
