//! The jobs that change what deliveries became: reconvert, admit and erase.

use std::num::NonZeroU32;

use clap::Args;
use hookmill_catalog::Erasure;
use hookmill_http::Budget;
use hookmill_ops::Ops;
use hookmill_ops::counted;
use hookmill_proto::quote;
use hookmill_queue::{Position, Topic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;
use super::work::Work;
use crate::caller::Action;
use crate::selection::Described;
use crate::{Caller, DeliverySelection, Error, Result, Role, Route, Selection, Time, UseCase, refused};

/// Their hashes have to fit in one record of the catalog.
const MAX_ERASED_IDS: usize = 100_000;

/// Convert deliveries again, so that they have just the events that their connector gives now; safe to interrupt and to repeat
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reconvert {
    /// At most this many deliveries a second
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU32>,
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: DeliverySelection,
}

impl UseCase for Reconvert {
    type Response = Job;
    const ROUTE: Route = Route::create("/deliveries/reconvert", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let Self { rate, selection } = self;
        let (app, described) = (selection.common.check_and_wait(caller).await?, Described(&selection));
        caller.confirm(format!("Convert these deliveries again: {described}? Their events are changed or removed to agree with their connectors as they are now; a preview shows how."))?;
        let action = Action::new("deliveries reconvert", described);
        caller.start_job(Work::Reconvert { selection, rate, started: Time::now() }, None, action, app.as_deref()).await
    }
}

/// Check refused deliveries again with their key's present secret, and take in those that pass
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[group(skip)]
pub struct Admit {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: Selection,
}

impl UseCase for Admit {
    type Response = Job;
    const ROUTE: Route = Route::create("/refused/admit", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let (app, action) =
            (self.selection.check_and_wait(caller).await?, Action::new("refused admit", Described(&self.selection)));
        caller.start_job(Work::Admit { selection: self.selection }, None, action, app.as_deref()).await
    }
}

/// Erase people from an app: their events in every channel, and the dead letters, refused deliveries and bodies that hold their id
#[derive(Args, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[group(skip)]
pub struct Erase {
    pub app: String,
    /// Their type, as the entity or the target of an event
    #[arg(long, value_name = "TYPE")]
    pub entity_type: String,
    /// Their id; may be repeated
    #[arg(long = "entity-id", value_name = "ID", num_args = 1..)]
    pub entity_ids: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erased {
    pub events: u64,
    pub dead_letters: u64,
    pub refused: u64,
    /// When the topics will have dropped their copies, which nobody can read through Hookmill from now on.
    pub gone_by: Option<Time>,
}

impl Erased {
    pub fn in_words(&self) -> String {
        let (events, letters) = (counted(self.events, "event"), counted(self.dead_letters, "dead letter"));
        format!("{events}, {letters} and {}", counted(self.refused, "refused delivery"))
    }

    pub const OUT_OF_REACH: &str = "Out of its reach are earlier backups and exports, what other programs have read, other people's \
events that only mention the id, and a cluster's data files until they are compacted.";

    /// Carries out the erasure. If `writes` is false, it only counts.
    pub(super) async fn by(ops: &Ops, budget: &Budget, erasure: &Erasure, writes: bool) -> Result<Self> {
        // Refused requests are erased first, so that none can be admitted after the events have been scanned.
        let refused = refused::erase(ops, budget, erasure, writes).await?;
        let (events, dead_letters) = ops.erase(erasure, writes).await?;
        if writes {
            ops.store().scrub().await?;
        }
        Ok(Self { events, dead_letters, refused, gone_by: Some(Time(ops.trimmed_by().await?)) })
    }
}

impl UseCase for Erase {
    type Response = Job;
    const ROUTE: Route = Route::create("/apps/{app}/erase", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let (app, Self { entity_type, entity_ids, .. }) = (caller.app(&self.app)?, self);
        if !(1..=MAX_ERASED_IDS).contains(&entity_ids.len()) || entity_ids.iter().any(|id| id.trim().is_empty()) {
            return Err(Error::in_field("entityIds", "expected 1 to 100,000 ids, none of them empty"));
        } else if entity_type.is_empty() {
            return Err(Error::in_field("entityType", "it is empty"));
        }
        let ends = caller.ops.queue().offsets(&[Topic::Deliveries], Position::End).await?;
        let (erasure, people) = (
            Erasure::new(app.id, entity_type.clone(), &entity_ids, Time::now().0, ends),
            format!("{} of the type {}", entity_ids.len(), quote(&entity_type)),
        );
        if !caller.is_confirmed {
            let found = Erased::by(&caller.ops, &caller.admin.settings.budget, &erasure, false).await?.in_words();
            caller.confirm(format!(
                "Erase {people} from {}? That removes for good {found}, and hides the archived bodies that hold an id.",
                quote(&app.name)
            ))?;
        }
        let name = format!("{:016x}", caller.request_id.unwrap_or_else(rand::random));
        let add = |edit: &mut hookmill_catalog::Edit<'_>| {
            edit.add_erasure(&name, &erasure);
            Ok(())
        };
        caller.ops.catalog().edit(add).await?;
        caller.start_job(Work::Erase { name, entity_type }, None, Action::new("erase", people), Some(&app)).await
    }
}
