//! Finding an event by its id, or by its delivery's receipt.

use hookmill_model::{AppId, EventId};
use hookmill_store::{EventRow, Lookup};

use crate::{Found, Ops, Result};

impl Ops {
    /// The event with that id, or the first of the delivery with that receipt.
    pub async fn event(&self, app: AppId, channel: &str, id: &str) -> Result<Option<Found>> {
        match self.find(app, channel, id, 1).await?.pop() {
            Some((_, row)) => Ok(Some(Found::read(&self.store, row).await?)),
            None => Ok(None),
        }
    }

    /// The event with that id or, failing that, up to `most` events of the delivery with that receipt.
    pub(crate) async fn find(
        &self,
        app: AppId,
        channel: &str,
        id: &str,
        most: usize,
    ) -> Result<Vec<(EventId, EventRow)>> {
        const IDS_PER_READ: usize = 256;
        let (scope, kept_since) = self.live_scope(app, channel);
        let kept = |Lookup { id, claim, event }| {
            claim.filter(|claim| claim.winner.received_at >= kept_since).and(event).map(|row| (id, row))
        };
        let look_up = |ids: Vec<_>| async move { Ok(self.store.look_up(&ids).await?) };
        let mut found = Vec::from_iter(kept(self.event_reads.get((scope, id.to_owned().into()), look_up).await?));
        if found.is_empty()
            && let Ok(receipt) = id.parse()
        {
            let ids: Vec<_> = self.delivery_status_in(scope, receipt).await?.stored.into_values().collect();
            for ids in ids.chunks(IDS_PER_READ) {
                let lookups = look_up(ids.iter().map(|id| (scope, id.clone().into())).collect()).await?;
                found.extend(lookups.into_iter().filter_map(kept));
                if found.len() >= most {
                    break;
                }
            }
        }
        found.truncate(most);
        Ok(found)
    }
}
