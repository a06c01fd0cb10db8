//! Dead letters ("letters" for short): see why deliveries failed, try a fix, and replay them. A letter is open until a
//! replay resolves it or it is discarded.

mod as_of;
mod groups;
mod preview;
mod replay;

mod select;

use hookmill_model::{Group, GroupId, LetterId, LetterState, Millis, Scope};
use hookmill_proto::{ConnectorError, Delivery, Reason};

pub use self::as_of::AsOf;
pub use self::groups::LetterGroup;
pub(crate) use self::preview::add_cause;
pub use self::preview::{Preview, StillFailing};
pub use self::replay::ReplayProgress;
pub use self::select::LetterStream;
use crate::{Ops, OpsError, Result};

/// Selects the open letters that meet every condition given.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The app's name or id.
    pub app: Option<String>,
    pub connector: Option<String>,
    pub group: Option<GroupId>,
    /// The range of times of receipt. `until` is exclusive.
    pub since: Option<Millis>,
    pub until: Option<Millis>,
    /// Text to find in the body or the item, ignoring letter case and the sender's escaping.
    pub contains: Option<String>,
    /// A receipt alone stands for all of its letters.
    pub ids: Vec<LetterId>,
    /// The pagination cursor: only letters older than this one are selected.
    pub before: Option<LetterId>,
    /// Leaves out the letters that failed, or moved into their group, after `Ops::freeze` was called.
    pub as_of: Option<AsOf>,
}

#[derive(Clone, Debug)]
pub struct OpenLetter {
    pub id: LetterId,
    pub scope: Scope,
    pub group: std::sync::Arc<Group>,
    pub message: String,
    pub attempts: u32,
    item_count: u32,
    grouped_at: i64,
}

impl OpenLetter {
    pub fn group_id(&self) -> GroupId {
        self.group.id(self.scope.app())
    }

    pub fn reason(&self) -> Reason {
        self.group.reason()
    }
}

/// A letter, open or closed, with the request that it came from.
#[derive(Debug)]
pub struct LetterDetail {
    pub id: LetterId,
    pub state: LetterState,
    /// None once a replay has closed it.
    pub error: Option<ConnectorError>,
    /// How often conversion has been tried. None unless the letter is open.
    pub attempts: Option<u32>,
    pub group: Option<GroupId>,
    /// A discarded letter has neither headers nor a body.
    pub delivery: Delivery,
    pub has_body: bool,
    /// The body as JSON, a form as a nested object; None if it does not parse.
    pub readable_body: Option<String>,
}

impl Ops {
    /// Looks up a letter, open or closed. An id without an item means the delivery's first letter.
    pub async fn letter(&self, id: LetterId) -> Result<LetterDetail> {
        let unknown = || OpsError::NotFound(format!("there is no dead letter {id}"));
        let (scope, delivery_status) = self.delivery_status(id.receipt).await?.ok_or_else(unknown)?;
        let item =
            id.item.or(delivery_status.dead.keys().chain(delivery_status.discarded.keys()).next().copied().flatten());
        let (state, dead) = (delivery_status.letter_state(item), delivery_status.dead.get(&item));
        let body = self.store.body_rows(&[(scope, id.receipt)]).await?.pop().flatten();
        if state != LetterState::Discarded
            && (body.is_none() && !delivery_status.has_lost_its_body()
                || item.is_some_and(|item| item >= delivery_status.item_count))
        {
            return Err(unknown());
        }
        let body = body.filter(|_| state != LetterState::Discarded);
        let has_body = body.is_some();
        let delivery = match body {
            Some(body) => self.store.body(body).await?,
            None => bodiless(scope, id.receipt, &delivery_status.connector),
        };
        let error = dead.map(|dead| &dead.error).or(delivery_status.discarded.get(&item)).cloned();
        let group = error.as_ref().map(|error| Group::of(&delivery.connector, error).id(scope.app()));
        let (attempts, readable_body) = (dead.map(|dead| dead.attempts), hookmill_connectors::readable_body(&delivery));
        Ok(LetterDetail {
            id: LetterId { item, ..id },
            state,
            error,
            attempts,
            group,
            delivery,
            has_body,
            readable_body,
        })
    }
}

/// Builds a delivery that has only its identifying fields, with no headers or body.
pub(crate) fn bodiless(scope: Scope, receipt: hookmill_model::Receipt, connector: &str) -> Delivery {
    Delivery {
        receipt: receipt.as_bytes().to_vec().into(),
        app_id: receipt.app(),
        channel: scope.channel().to_owned(),
        connector: connector.to_owned(),
        received_at: receipt.received_at(),
        ..Delivery::default()
    }
}
