//! Claims: where an event is, when its id does not say or it has been replaced.

use hookmill_proto::{Identity, Place};

use crate::backend::Row;
use crate::part::Part;
use crate::table::Table;
use crate::{Changes, Result, Scope, Stamp, Store};

/// A claim is alone in its partition.
pub(crate) const KEY: &[u8] = b"c";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// None once the event is deleted.
    pub place: Option<Place>,
    /// The offset of the replacement or deletion that set it; -1 for an insertion, which any of those follows.
    pub offset: i64,
    pub stamp: Stamp,
}

impl Claim {
    /// The value is the offset (8 bytes), then the place if there is one.
    fn from_row(row: Row) -> Option<Self> {
        let (offset, place) = row.value.split_first_chunk()?;
        Some(Self { place: Place::from_bytes(place), offset: i64::from_be_bytes(*offset), stamp: row.stamp })
    }
}

impl Changes {
    pub fn put_claim(&mut self, scope: Scope, key: Identity, claim: Claim) {
        let place = claim.place.as_ref().map_or(&[][..], |place| place.as_bytes());
        let value = [&claim.offset.to_be_bytes(), place].concat();
        self.put(Table::Claims, Part::Claim(scope, key), KEY, value.into(), claim.stamp);
    }
}

impl Store {
    pub async fn claims(&self, keys: &[(Scope, Identity)]) -> Result<Vec<Option<Claim>>> {
        let rows = self.rows(Table::Claims, keys.iter().map(|(scope, key)| (Part::Claim(*scope, *key), KEY))).await?;
        Ok(rows.into_iter().map(|row| Claim::from_row(row?)).collect())
    }
}
