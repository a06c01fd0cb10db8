//! Small sets of JSON documents that processes share, each set in one partition.

use foldhash::HashMap;
use hookmill_model::Millis;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::{KeyRange, Row};
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, StoreError};

#[derive(Clone, Copy, Debug)]
pub enum Collection {
    RunningJobs,
    EndedJobs,
    JobStops,
    KeyUses,
    KeyDeliveries,
    Forwarders,
    /// The forwarding progress of each destination.
    Destinations,
    Drafts,
}

impl Collection {
    fn part(self) -> Part {
        Part::Named(match self {
            Self::RunningJobs => "running-jobs",
            Self::EndedJobs => "ended-jobs",
            Self::JobStops => "job-stops",
            Self::KeyUses => "key-uses",
            Self::KeyDeliveries => "key-deliveries",
            Self::Forwarders => "forwarders",
            Self::Destinations => "destinations",
            Self::Drafts => "drafts",
        })
    }
}

impl Store {
    /// Stores a document, unless the stored one has a higher `version`.
    pub async fn put_document(
        &self,
        collection: Collection,
        id: &str,
        version: i64,
        document: &impl Serialize,
    ) -> Result<()> {
        let (mut changes, json) = (self.changes(), serde_json::to_vec(document).expect("plain data"));
        if json.len() > crate::large::CHUNK_BYTES {
            changes.remove_chunks(Table::Admin, collection.part(), id.as_bytes(), Stamp(version).previous());
        }
        changes.put(Table::Admin, collection.part(), id.as_bytes(), json.into(), Stamp(version));
        self.apply(changes).await
    }

    /// Stores documents that each consist of one time. For each id, the latest time wins.
    pub async fn put_times(&self, collection: Collection, times: &[(String, Millis)]) -> Result<()> {
        let mut changes = self.changes();
        for (id, time) in times {
            changes.put(Table::Admin, collection.part(), id.as_bytes(), time.to_string().into(), Stamp::at(*time));
        }
        self.apply(changes).await
    }

    pub async fn remove_document(&self, collection: Collection, id: &str) -> Result<()> {
        let Some(row) = self.row(Table::Admin, collection.part(), id).await? else { return Ok(()) };
        let mut changes = self.changes();
        changes.remove_row(Table::Admin, collection.part(), &row);
        self.apply(changes).await
    }

    pub async fn document<T: DeserializeOwned>(&self, collection: Collection, id: &str) -> Result<Option<T>> {
        match self.row(Table::Admin, collection.part(), id).await? {
            Some(row) => self.document_in(collection, row).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns a collection's documents by id. It skips any that cannot be parsed, such as those of a later release.
    pub async fn documents<T: DeserializeOwned>(&self, collection: Collection) -> Result<HashMap<String, T>> {
        let mut documents = HashMap::default();
        for row in self.scan_partition(Table::Admin, collection.part(), KeyRange::all()).all().await? {
            let id = String::from_utf8_lossy(&row.key).into_owned();
            match self.document_in(collection, row).await {
                Err(StoreError::Corrupt(_)) => {}
                document => documents.extend([(id, document?)]),
            }
        }
        Ok(documents)
    }

    async fn document_in<T: DeserializeOwned>(&self, collection: Collection, row: Row) -> Result<T> {
        let json = self.whole(Table::Admin, collection.part(), row).await?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Corrupt("a job or a draft"))
    }
}
