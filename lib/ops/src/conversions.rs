//! Running connectors outside the pipeline, off the runtime's threads.

use std::collections::VecDeque;
use std::sync::Arc;

use hookmill_catalog::Snapshot;
use hookmill_connectors::{Conversion, Converter, IdFormat};
use hookmill_proto::Delivery;
use parking_lot::Mutex;

use crate::{OpsError, Result, blocking};

const MAX_STEP_DELIVERIES: usize = 2048;

/// Deliveries, each with the source of its filter if it has one.
pub type Jobs = VecDeque<(Delivery, Option<Arc<str>>)>;

pub struct Conversions(Arc<Mutex<Converter>>);

impl Conversions {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut converter = Converter::default();
        converter.ids = IdFormat::of(snapshot.is_upgrading(), snapshot.namespace.upgraded_at);
        Self(Arc::new(converter.into()))
    }

    /// Removes and converts as many jobs from the front as fit in bounded memory. Returns None if there are no jobs.
    pub async fn step(&self, jobs: &mut Jobs) -> Result<Option<Vec<(Delivery, Conversion)>>> {
        if jobs.is_empty() {
            return Ok(None);
        }
        let (converter, taken) = (self.0.clone(), std::mem::take(jobs));
        let convert = move || {
            let borrowed = Vec::from_iter(
                taken.iter().take(MAX_STEP_DELIVERIES).map(|(delivery, filter)| (delivery, filter.as_deref())),
            );
            let conversions = converter
                .lock()
                .convert(&borrowed)
                .map_err(|error| OpsError::Failed(format!("could not run the filter: {error}")))?;
            Ok((taken, conversions))
        };
        let conversions;
        (*jobs, conversions) = blocking(convert).await?;
        Ok(Some(jobs.drain(..conversions.len()).map(|(delivery, _)| delivery).zip(conversions).collect()))
    }
}
