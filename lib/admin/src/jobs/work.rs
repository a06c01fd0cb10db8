//! What each kind of job does. All of it is safe to interrupt, to repeat, and to run twice at once.

use std::num::NonZeroU32;
use std::sync::Arc;

use hookmill_http::Budget;
use hookmill_model::Receipt;
use hookmill_ops::{Ops, Reconverted, ReplayProgress};
use hookmill_proto::Purpose;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Erased;
use crate::events::CLOCK_SKEW_MS;
use crate::refused::{self, Admitted};
use crate::selection::recorded_conditions as shown;
use crate::{DeliverySelection, ErrorKind, LetterSelection, Result, Selection, Time};

const MAX_GAPS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Replay {
        selection: LetterSelection,
        rate: Option<NonZeroU32>,
    },
    Discard {
        selection: LetterSelection,
        most: u64,
    },
    Reconvert {
        selection: DeliverySelection,
        rate: Option<NonZeroU32>,
        started: Time,
    },
    Admit {
        selection: Selection,
    },
    /// `name` identifies the erasure's entry in the catalog, which holds the hashes of the ids.
    Erase {
        name: String,
        entity_type: String,
    },
    Audit {
        since: Option<Time>,
    },
    Rewind {
        to: Time,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub receipt: Receipt,
    pub problem: String,
}

#[derive(Default, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditReport {
    pub accepted: u64,
    /// By state.
    pub states: IndexMap<String, u64>,
    pub missing: u64,
    /// Not counted as accepted: their data was deleted, or is past its retention.
    pub removed: u64,
    /// The first 1,000 deliveries with something missing, and when the earliest of all was received.
    pub gaps: Vec<Gap>,
    pub earliest_gap: Option<Time>,
    /// The sinks were behind, so whatever was missing counted as pending.
    pub is_inconclusive: bool,
    /// Set if the topic no longer holds all that was asked for: the time from which it does.
    pub held_since: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "progress", rename_all = "camelCase")]
pub enum Progress {
    Replay(ReplayProgress),
    Discard(ReplayProgress),
    Reconvert(Reconverted),
    Admit(Admitted),
    Erase(Erased),
    Audit(AuditReport),
    Rewind { records: u64 },
}

impl Progress {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Replay(_) => "replay",
            Self::Discard(_) => "discard",
            Self::Reconvert(_) => "reconvert",
            Self::Admit(_) => "admit",
            Self::Erase(_) => "erase",
            Self::Audit(_) => "audit",
            Self::Rewind { .. } => "rewind",
        }
    }

    /// The letters, deliveries or records dealt with.
    pub fn done(&self) -> u64 {
        match self {
            Self::Replay(progress) | Self::Discard(progress) => progress.sent,
            Self::Reconvert(done) => done.deliveries + done.skipped,
            Self::Admit(done) => done.admitted + done.still_refused,
            Self::Erase(done) => done.events + done.dead_letters + done.refused,
            Self::Audit(audit) => audit.accepted,
            Self::Rewind { records } => *records,
        }
    }

    pub fn counts(&self) -> Vec<(&str, u64)> {
        match self {
            Self::Replay(done) => {
                vec![("recovered", done.recovered), ("ignored", done.ignored), ("still dead", done.still_dead)]
            }
            Self::Discard(done) => vec![("discarded", done.discarded)],
            Self::Reconvert(done) => vec![
                ("changed", done.changed),
                ("unchanged", done.unchanged),
                ("now dead", done.dead),
                ("now ignored", done.ignored),
                ("skipped", done.skipped),
            ],
            Self::Admit(done) => vec![("admitted", done.admitted), ("still refused", done.still_refused)],
            Self::Erase(done) => {
                vec![("events", done.events), ("dead letters", done.dead_letters), ("refused deliveries", done.refused)]
            }
            Self::Audit(audit) => {
                let states = audit.states.iter().map(|(state, count)| (state.as_str(), *count));
                [("accepted", audit.accepted)].into_iter().chain(states).chain([("missing", audit.missing)]).collect()
            }
            Self::Rewind { records } => vec![("records", *records)],
        }
    }
}

impl AuditReport {
    fn update(&mut self, audit: &hookmill_ops::Audit, gaps: Vec<hookmill_ops::Gap>) {
        self.earliest_gap = gaps.iter().map(|gap| Time(gap.receipt.received_at())).chain(self.earliest_gap).min();
        self.gaps.extend(
            gaps.into_iter()
                .take(MAX_GAPS - self.gaps.len())
                .map(|gap| Gap { receipt: gap.receipt, problem: gap.problem }),
        );
        self.states = audit.counts().into_iter().map(|(state, count)| (state.into(), count)).collect();
        (self.accepted, self.missing, self.removed) = (audit.accepted, audit.gaps, audit.removed);
        (self.is_inconclusive, self.held_since) = (audit.is_inconclusive, audit.held_since.map(Time));
    }
}

impl Work {
    /// Returns the job's initial progress, and the conditions to display for it.
    pub fn outline(&self) -> (Progress, Vec<(String, String)>) {
        match self {
            Self::Replay { selection, .. } => (Progress::Replay(ReplayProgress::default()), shown(selection)),
            Self::Discard { selection, .. } => (Progress::Discard(ReplayProgress::default()), shown(selection)),
            Self::Audit { since } => (
                Progress::Audit(AuditReport::default()),
                since.iter().map(|time| ("since".into(), time.to_string())).collect(),
            ),
            Self::Reconvert { selection, .. } => (Progress::Reconvert(Reconverted::default()), shown(selection)),
            Self::Admit { selection } => (Progress::Admit(Admitted::default()), shown(selection)),
            Self::Erase { entity_type, .. } => {
                (Progress::Erase(Erased::default()), vec![("entityType".into(), entity_type.clone())])
            }
            Self::Rewind { to } => (Progress::Rewind { records: 0 }, vec![("since".into(), to.to_string())]),
        }
    }

    /// Runs the job. It resumes from `earlier` if this kind of job can, and otherwise starts again.
    pub async fn run(
        self,
        ops: Ops,
        budget: Arc<Budget>,
        earlier: Progress,
        report: impl Fn(Progress) + Send + Sync,
    ) -> Result<Progress> {
        let amended = match earlier {
            Progress::Replay(done) | Progress::Discard(done) => done,
            _ => ReplayProgress::default(),
        };
        Ok(match self {
            Self::Replay { selection, rate } => {
                let report = |done| report(Progress::Replay(done));
                Progress::Replay(
                    ops.amend(&(&selection).into(), Purpose::Replay, rate, u64::MAX, amended, report).await?,
                )
            }
            Self::Discard { selection, most } => {
                let report = |done| report(Progress::Discard(done));
                Progress::Discard(ops.amend(&(&selection).into(), Purpose::Discard, None, most, amended, report).await?)
            }
            Self::Reconvert { selection, rate, started } => {
                let mut selection = hookmill_ops::DeliverySelection::from(&selection);
                // Deliveries received after the job began already used the current connector, and would keep the job
                // from ending.
                selection.common.until = selection.common.until.or(Some(started.0 + CLOCK_SKEW_MS));
                let earlier = if let Progress::Reconvert(done) = earlier { done } else { Reconverted::default() };
                Progress::Reconvert(
                    ops.reconvert(&selection, rate, earlier, |done| report(Progress::Reconvert(done.clone()))).await?,
                )
            }
            Self::Admit { selection } => {
                let admitted = if let Progress::Admit(done) = earlier { done.admitted } else { 0 };
                let counts = Admitted { admitted, still_refused: 0 };
                Progress::Admit(
                    refused::admit(&ops, &budget, &(&selection).into(), counts, |done| report(Progress::Admit(done)))
                        .await?,
                )
            }
            Self::Erase { name, .. } => {
                let erasure = ops.catalog().refresh().await?.erasures.get(&name).cloned();
                let erasure = erasure.ok_or_else(|| {
                    ErrorKind::NotFound.because("its ids have been forgotten since it began: erase them again")
                })?;
                Progress::Erase(Erased::by(&ops, &budget, &erasure, true).await?)
            }
            Self::Audit { since } => {
                let mut so_far = AuditReport::default();
                let step = |audit: &hookmill_ops::Audit, gaps| {
                    so_far.update(audit, gaps);
                    report(Progress::Audit(so_far.clone()));
                };
                let audit = ops.audit(since.map(|time| time.0), step).await?;
                so_far.update(&audit, Vec::new());
                Progress::Audit(so_far)
            }
            Self::Rewind { to } => {
                let rewound = hookmill_sink::rewind(ops.queue(), ops.catalog(), to.0, |records, _| {
                    report(Progress::Rewind { records })
                })
                .await;
                Progress::Rewind { records: rewound.map_err(|error| ErrorKind::Unavailable.because(error))? }
            }
        })
    }
}
