//! Finding events by their ids.

use hookmill_model::{Claim, EventId, Scope};

use crate::claims::StoredClaim;
use crate::{EventRow, Result, Store};

/// What is stored under an id.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The id that was asked for, or the format 1 id that its claim redirects to.
    pub id: EventId,
    /// The id's claim. None if the id was never written, or if its claim has expired and been removed.
    pub claim: Option<Claim>,
    /// The stored event. None if there is no claim, or if the event was deleted.
    pub event: Option<EventRow>,
}

impl Lookup {
    pub fn is_deleted(&self) -> bool {
        self.claim.is_some_and(|claim| claim.winner.row_key.is_none())
    }
}

impl Store {
    pub async fn look_up(&self, ids: &[(Scope, EventId)]) -> Result<Vec<Lookup>> {
        let mut found = self.look_up_claims(ids).await?;
        let elsewhere = found.iter_mut().zip(ids).filter(|(found, _)| found.event.is_none());
        let (elsewhere, row_keys): (Vec<_>, Vec<_>) = elsewhere
            .filter_map(|(found, (scope, _))| found.claim?.winner.row_key.map(|row_key| (found, (*scope, row_key))))
            .unzip();
        for (found, event) in elsewhere.into_iter().zip(self.events_at(&row_keys).await?) {
            found.event = event;
        }
        Ok(found)
    }

    /// Like `look_up`, but it leaves out the events that would take another read.
    pub async fn look_up_claims(&self, ids: &[(Scope, EventId)]) -> Result<Vec<Lookup>> {
        let mut found = self.claims_of(ids).await?;
        let former_id = |found: &Lookup| found.claim?.former_id.map(EventId::from);
        let (standing_for, former_ids): (Vec<_>, Vec<_>) = found
            .iter_mut()
            .zip(ids)
            .filter_map(|(found, (scope, _))| former_id(found).map(|id| (found, (*scope, id))))
            .unzip();
        for (found, former) in standing_for.into_iter().zip(self.claims_of(&former_ids).await?) {
            *found = former;
        }
        Ok(found)
    }

    async fn claims_of(&self, ids: &[(Scope, EventId)]) -> Result<Vec<Lookup>> {
        let claims = self.stored_claims(&Vec::from_iter(ids.iter().map(|(scope, id)| (*scope, id)))).await?;
        let lookup = |((scope, id), stored): (&(Scope, EventId), Option<StoredClaim>)| Lookup {
            id: id.clone(),
            claim: stored.as_ref().map(|stored| stored.claim),
            event: stored.and_then(|stored| EventRow::new(*scope, stored.home_row?)),
        };
        Ok(ids.iter().zip(claims).map(lookup).collect())
    }
}
