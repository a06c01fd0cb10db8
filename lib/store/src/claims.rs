//! Claims: where an event is, when its id does not say or it has been replaced.

use hookmill_proto::{Identity, Millis, Place};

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
    /// The offset of the replacement or deletion that set it. Those of insertions are below any offset.
    pub order: i64,
    pub stamp: Stamp,
}

impl Claim {
    pub fn order_of_insertion(received_at: Millis) -> i64 {
        i64::MIN + received_at.max(0)
    }

    pub fn is_insertion(&self) -> bool {
        self.order < 0
    }

    /// The value is the order (8 bytes), then the place if there is one.
    fn from_row(row: Row) -> Option<Self> {
        let (order, place) = row.value.split_first_chunk()?;
        Some(Self { place: Place::from_bytes(place), order: i64::from_be_bytes(*order), stamp: row.stamp })
    }
}

impl Changes {
    pub fn put_claim(&mut self, scope: Scope, key: Identity, claim: Claim) {
        let place = claim.place.as_ref().map_or(&[][..], |place| place.as_bytes());
        let value = [&claim.order.to_be_bytes(), place].concat();
        self.put(Table::Claims, Part::Claim(scope, key), KEY, value.into(), claim.stamp);
    }
}

impl Store {
    pub async fn claims(&self, keys: &[(Scope, Identity)]) -> Result<Vec<Option<Claim>>> {
        let rows = self.rows(Table::Claims, keys.iter().map(|(scope, key)| (Part::Claim(*scope, *key), KEY))).await?;
        Ok(rows.into_iter().map(|row| Claim::from_row(row?)).collect())
    }
}
