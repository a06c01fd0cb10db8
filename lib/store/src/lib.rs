//! Hookmill's tables, on ScyllaDB and on SQLite.
//!
//! A back end is only a sorted map in which the higher stamp wins. Everything else (buckets, cursors, large values,
//! expiry) is written once, above it. No other crate holds CQL or knows a row's key.

mod backend;
mod catalog;
mod changes;
mod claims;
mod events;
mod expiry;
mod large;
mod layout;
mod letters;
mod packs;
mod part;
mod receipts;
mod refusals;
mod restore;
mod scan;
mod stamp;
mod table;
mod tallies;
mod timeline;

use std::sync::Arc;

pub use backend::cql::CqlSettings;
pub use changes::Changes;
pub use claims::Claim;
pub use events::{EventRange, EventRow, EventScan};
pub use layout::{Connection, Layout};
pub use letters::{Group, GroupId, Letter, LetterId, LetterScan};
pub use packs::PlainOutcome;
pub use part::Scope;
pub use receipts::{Account, BodyRow, DeliveryState, History};
pub use refusals::RefusalCount;
pub use stamp::Stamp;
pub use tallies::{Period, Source, Subject, Tally, TallyKey};

/// The embedded store's file in its folder.
pub const FILE: &str = "store.db";

/// The store could not do what was asked. Nothing about the data is implied: a write may or may not have landed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store has no Hookmill schema: run `hookmill migrate`")]
    NoSchema,
    #[error("the store has schema version {0}, and this release knows up to {known}: upgrade hookmill", known = layout::SCHEMA)]
    NewerSchema(u32),
    #[error("the store holds {0} that cannot be read")]
    Corrupt(&'static str),
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// A store whose schema this release can use. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn backend::Backend>,
    layout: Layout,
    listed: Arc<timeline::RecentlyListed>,
}

impl Store {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Changes when a request finds its servers gone. They acknowledge a write before they sync it, so they may come
    /// back without the last ones.
    pub fn setbacks(&self) -> tokio::sync::watch::Receiver<()> {
        self.backend.setbacks()
    }
}

fn decode<Message: prost::Message + Default>(what: &'static str, value: bytes::Bytes) -> Result<Message> {
    Message::decode(value).map_err(|_| StoreError::Corrupt(what))
}
