//! Where an id's claim is kept, and in what form.
//!
//! | Id | Its claim is |
//! |---|---|
//! | located | in the note of the events row that the id spells out, so an event at home costs no further row |
//! | timed | a row of `claims`, in one partition with the other ids of its minute |
//! | opaque | a row of `claims`, in a partition of its own |

use bytes::Bytes;
use hookmill_model::{Claim, EventId, FormerId, IdKind, Millis, Receipt, RowKey, Scope, Write};
use hookmill_proto::{Change, Origin};
use prost::Message;

use crate::backend::Row;
use crate::part::{Bucket, Part, Series};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, decode, format_1};

/// The key of a claim that is alone in its partition.
pub const LONE_KEY: &[u8] = b"c";

/// The table, partition and key of the row that holds an id's claim.
#[derive(Clone, Copy)]
pub struct Address {
    pub table: Table,
    pub part: Part,
    row_key: Option<RowKey>,
}

impl Address {
    pub fn of(scope: Scope, id: &EventId, shards: u16) -> Self {
        let (series, row_key) = match id.kind() {
            IdKind::Located(home) => (Series::Events, home),
            IdKind::Timed(home) => (Series::Claims, home),
            IdKind::Opaque => return Self::lone(scope, id),
        };
        Self {
            table: series.table(),
            part: Part::Bucket(Bucket::of_row_key(scope, series, row_key, shards)),
            row_key: Some(row_key),
        }
    }

    pub fn lone(scope: Scope, id: &EventId) -> Self {
        Self { table: Table::Claims, part: Part::Claim(scope, id.claim_key()), row_key: None }
    }

    pub fn key(&self) -> &[u8] {
        self.row_key.as_ref().map_or(LONE_KEY, |row_key| row_key.as_bytes())
    }
}

#[derive(Clone, Debug)]
pub struct StoredClaim {
    pub claim: Claim,
    /// The write timestamp of the latest rows that were written for this id.
    pub stamp: Stamp,
    /// For a located id, the row that holds the claim.
    pub home_row: Option<Row>,
}

#[derive(Clone, PartialEq, Message)]
struct EncodedWrite {
    #[prost(enumeration = "Change", tag = "1")]
    change: i32,
    #[prost(sint64, tag = "2")]
    position: i64,
    /// Empty if there is none, or if it is the key of the row that has this note.
    #[prost(bytes = "bytes", tag = "3")]
    row_key: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    receipt: Bytes,
    #[prost(int64, tag = "5")]
    received_at: Millis,
    #[prost(bool, tag = "6")]
    is_amendment: bool,
}

/// The stored form of a claim. In an event's row it also holds the event's origin and checksum.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(message, required, tag = "1")]
    winner: EncodedWrite,
    /// The earliest write, left out if that is the winner.
    #[prost(message, optional, tag = "2")]
    first: Option<EncodedWrite>,
    #[prost(bytes = "bytes", tag = "3")]
    vacated: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    former_id: Bytes,
    /// The event's origin without its receipt, which is in `winner`.
    #[prost(message, optional, tag = "5")]
    origin: Option<Origin>,
    /// The CRC-32 of the event's JSON.
    #[prost(fixed32, optional, tag = "6")]
    checksum: Option<u32>,
}

/// Decodes only the checksum of a `Note`.
#[derive(Clone, PartialEq, Message)]
pub struct NotedChecksum {
    #[prost(fixed32, optional, tag = "6")]
    pub checksum: Option<u32>,
}

/// The parts of a note that describe the event in the same row, as opposed to the claim.
pub struct Beside {
    pub row_key: RowKey,
    pub origin: Option<Origin>,
    pub checksum: Option<u32>,
}

fn row_key_bytes(row_key: Option<RowKey>) -> Bytes {
    row_key.map_or_else(Bytes::new, |row_key| Bytes::copy_from_slice(row_key.as_bytes()))
}

impl Note {
    pub fn encode(claim: &Claim, beside: Option<Beside>) -> Bytes {
        let (own_row_key, origin, checksum) =
            beside.map_or((None, None, None), |it| (Some(it.row_key), it.origin, it.checksum));
        let encoded = |write: &Write| EncodedWrite {
            change: write.change.into(),
            is_amendment: write.is_amendment,
            position: write.position,
            row_key: row_key_bytes(write.row_key.filter(|_| write.row_key != own_row_key)),
            receipt: write.receipt.map_or_else(Bytes::new, |receipt| Bytes::copy_from_slice(receipt.as_bytes())),
            received_at: write.received_at,
        };
        let note = Self {
            winner: encoded(&claim.winner),
            first: (claim.first != claim.winner).then(|| encoded(&claim.first)),
            vacated: row_key_bytes(claim.vacated),
            former_id: claim.former_id.map_or_else(Bytes::new, |id| Bytes::copy_from_slice(id.as_bytes())),
            origin: origin.map(|origin| Origin { receipt: Bytes::new(), ..origin }),
            checksum,
        };
        note.encode_to_vec().into()
    }

    /// Decodes the note of an event's row. Returns None if format 1 wrote the row.
    pub fn of_event(row: &Row) -> Result<Option<Self>> {
        (!row.note.is_empty()).then(|| decode("an event's note", row.note.clone())).transpose()
    }

    pub fn shifted(mut self, shift: i64) -> Self {
        self.first
            .iter_mut()
            .chain([&mut self.winner])
            .for_each(|write| write.position = write.position.saturating_sub(shift));
        self
    }

    pub fn position(&self) -> i64 {
        self.winner.position
    }

    pub fn received_at(&self) -> Millis {
        self.winner.received_at
    }

    pub fn into_beside(self, row_key: RowKey) -> Beside {
        Beside { row_key, origin: self.origin, checksum: self.checksum }
    }

    pub fn into_origin(self) -> Origin {
        Origin { receipt: self.winner.receipt, ..self.origin.unwrap_or_default() }
    }

    fn claim(&self, own_row_key: Option<RowKey>) -> Claim {
        let decoded = |write: &EncodedWrite| Write {
            change: write.change(),
            is_amendment: write.is_amendment,
            position: write.position,
            row_key: RowKey::from_bytes(&write.row_key).or(own_row_key).filter(|_| write.change() != Change::Delete),
            receipt: Receipt::from_bytes(&write.receipt),
            received_at: write.received_at,
        };
        Claim {
            winner: decoded(&self.winner),
            first: decoded(self.first.as_ref().unwrap_or(&self.winner)),
            vacated: RowKey::from_bytes(&self.vacated),
            former_id: FormerId::from_bytes(&self.former_id),
        }
    }
}

fn in_claims_row(row: &Row) -> Result<StoredClaim> {
    let claim = match format_1::lone_claim(row) {
        Some(claim) => claim,
        None => decode::<Note>("a claim", row.value.clone())?.claim(None),
    };
    Ok(StoredClaim { claim, stamp: row.stamp, home_row: None })
}

impl Store {
    pub(crate) async fn stored_claims(&self, ids: &[(Scope, &EventId)]) -> Result<Vec<Option<StoredClaim>>> {
        let addresses = Vec::from_iter(ids.iter().map(|(scope, id)| Address::of(*scope, id, self.shards)));
        let rows = self.rows_at(&addresses).await?;

        // Format 1 wrote no notes. Once it replaced or deleted a located id's event, it kept the claim in `claims`.
        let is_noteless = |at: &usize| {
            addresses[*at].table == Table::Events && rows[*at].as_ref().is_some_and(|row| row.note.is_empty())
        };
        let noteless = Vec::from_iter((0..ids.len()).filter(is_noteless));
        let apart = Vec::from_iter(noteless.iter().map(|at| Address::lone(ids[*at].0, ids[*at].1)));
        let mut apart = self.rows_at(&apart).await?.into_iter();

        let claim = |((_, id), row): (&(Scope, &EventId), Option<Row>)| {
            let Some(row) = row else { return Ok(None) };
            let Some(home) = id.home() else { return in_claims_row(&row).map(Some) };
            let (claim, stamp) = match Note::of_event(&row)? {
                Some(note) => (note.claim((!row.value.is_empty()).then_some(home)), row.stamp),
                None => format_1::home_claim(home, &row, apart.next().flatten().as_ref()),
            };
            Ok(Some(StoredClaim { claim, stamp, home_row: Some(row) }))
        };
        ids.iter().zip(rows).map(claim).collect()
    }

    async fn rows_at(&self, addresses: &[Address]) -> Result<Vec<Option<Row>>> {
        let read = |table| {
            let in_table = addresses.iter().filter(move |address| address.table == table);
            self.rows(table, in_table.map(|address| (address.part, address.key())))
        };
        let (events, claims) = futures::try_join!(read(Table::Events), read(Table::Claims))?;
        let (mut events, mut claims) = (events.into_iter(), claims.into_iter());
        let row =
            |address: &Address| if address.table == Table::Events { events.next() } else { claims.next() }.flatten();
        Ok(addresses.iter().map(row).collect())
    }
}
