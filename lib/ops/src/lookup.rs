//! Finding an event by its id, or by its delivery's receipt.

use bytes::Bytes;
use hookmill_proto::{AppId, EventId, Place};
use hookmill_store::{EventRow, Scope};

use crate::{Ops, Result};

impl Ops {
    /// The event with that id, or the first of the delivery with that receipt.
    pub async fn event(&self, app: AppId, channel: &str, id: &str) -> Result<Option<Bytes>> {
        match self.find(app, channel, id, 1).await?.pop() {
            Some((_, row)) => Ok(Some(self.store.event_json(row).await?)),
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
        let live = |((_, id), location): ((Scope, EventId), Location)| {
            Some((id, location.into_live().filter(|row| row.received_at() >= kept_since)?))
        };
        let key = (scope, EventId::from(id.to_owned()));
        let location = self.event_reads.look_up(key.clone(), |ids| async move { self.locate(&ids).await }).await?;
        let mut found = Vec::from_iter(live((key, location)));
        if found.is_empty()
            && let Ok(receipt) = id.parse()
        {
            let ids: Vec<_> = self.account_in(scope, receipt).await?.stored.into_values().collect();
            for ids in ids.chunks(IDS_PER_READ) {
                let keys = Vec::from_iter(ids.iter().map(|id| (scope, id.clone().into())));
                let locations = self.locate(&keys).await?;
                found.extend(keys.into_iter().zip(locations).filter_map(live));
                if found.len() >= most {
                    break;
                }
            }
        }
        found.truncate(most);
        Ok(found)
    }

    /// A located event is looked for at home. If it is not there, as with any other id, its claim says where it is.
    pub(crate) async fn locate(&self, ids: &[(Scope, EventId)]) -> Result<Vec<Location>> {
        let mut locations = vec![Location::Missing; ids.len()];
        let homes = ids.iter().enumerate().filter_map(|(at, (scope, id))| Some((at, (*scope, id.home()?))));
        self.read_into(&mut locations, homes.collect()).await?;

        let elsewhere: Vec<_> = (0..ids.len()).filter(|at| !matches!(locations[*at], Location::Live(_))).collect();
        let claims =
            self.store.claims(&Vec::from_iter(elsewhere.iter().map(|at| (ids[*at].0, ids[*at].1.claim_key())))).await?;
        let mut claimed = Vec::new();
        for (at, claim) in elsewhere.into_iter().zip(claims) {
            match claim.map(|claim| claim.place) {
                Some(Some(place)) => claimed.push((at, (ids[at].0, place))),
                Some(None) => locations[at] = Location::Deleted,
                None => {}
            }
        }
        self.read_into(&mut locations, claimed.into_iter().unzip()).await?;
        Ok(locations)
    }

    async fn read_into(
        &self,
        locations: &mut [Location],
        (indexes, places): (Vec<usize>, Vec<(Scope, Place)>),
    ) -> Result<()> {
        for (at, row) in indexes.into_iter().zip(self.store.events_at(&places).await?) {
            locations[at] = row
                .map_or(Location::Missing, |row| if row.is_blank() { Location::Deleted } else { Location::Live(row) });
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) enum Location {
    Live(EventRow),
    Deleted,
    Missing,
}

impl Location {
    fn into_live(self) -> Option<EventRow> {
        if let Self::Live(row) = self { Some(row) } else { None }
    }
}
