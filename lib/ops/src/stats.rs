//! An app's counts, by hour and in all.

use std::collections::BTreeMap;

use hookmill_catalog::App;
use hookmill_clock::now;
use hookmill_model::{Millis, Period, Subject};
use hookmill_proto::EventKind;

use crate::{Ops, Result};

const HOUR_MS: Millis = 3_600_000;

#[derive(Debug)]
pub struct StatsPeriod {
    pub start: Millis,
    /// None while the period lasts.
    pub end: Option<Millis>,
    pub events: Vec<(EventKind, i64)>,
    /// Items that died at their first attempt.
    pub rejections: i64,
}

#[derive(Debug)]
pub struct Stats {
    pub time: Millis,
    pub current_hour: StatsPeriod,
    pub previous_hour: StatsPeriod,
    /// The counts since the app's first delivery, or since the first one after its data was last deleted.
    pub all_time: StatsPeriod,
}

impl Ops {
    /// Returns the app's counts, summed over all of its channels.
    pub async fn stats(&self, app: &App) -> Result<Stats> {
        let time = now();
        let hour = time - time % HOUR_MS;
        let (current_hour, previous_hour, all_time) = tokio::try_join!(
            self.period(app, Period::hour_of(hour), None),
            self.period(app, Period::hour_of(hour - HOUR_MS), Some(hour)),
            self.period(app, Period::AllTime, None),
        )?;
        Ok(Stats { time, current_hour, previous_hour, all_time })
    }

    async fn period(&self, app: &App, period: Period, end: Option<Millis>) -> Result<StatsPeriod> {
        let sheets = futures::future::try_join_all(app.scopes().map(|scope| self.store.tallies(scope, period))).await?;
        let (mut events, mut rejections, mut first_seen) = (BTreeMap::new(), 0, now());
        for tally in sheets.into_iter().flatten().filter(|tally| tally.count > 0) {
            first_seen = first_seen.min(tally.first_seen);
            match tally.subject {
                Some(Subject::Events(kind)) => {
                    *events.entry((kind.entity_type, kind.target_entity_type, kind.event)).or_default() += tally.count
                }
                Some(Subject::Rejections(())) => rejections += tally.count,
                Some(Subject::Letters(_)) | None => {}
            }
        }
        let start = match period {
            Period::Hour(hour) => hour * HOUR_MS,
            Period::AllTime => first_seen,
        };
        let row = |((entity_type, target_entity_type, event), count)| {
            (EventKind { event, entity_type, target_entity_type }, count)
        };
        Ok(StatsPeriod { start, end, events: events.into_iter().map(row).collect(), rejections })
    }
}
