//! The backup file: an LZ4 frame, with checksums, of length-delimited protobuf entries.
//!
//! | Entry | Holds |
//! |---|---|
//! | `Header` | The format. It comes first |
//! | `Rows` | Part of a channel's data, as it was when it was read |
//! | `Tail` | Records that the sinks handled meanwhile. Writing them again makes the rows those of one moment |
//! | `History` | What operators did |
//! | `End` | The catalog. A file without it was cut off |

mod restore;
mod save;

use bytes::Bytes;
use hookmill_model::Scope;
use hookmill_proto::{CatalogEdit, HistoryEntry};
use hookmill_store::SavedRows;
use prost::{Message, Oneof};

pub use self::restore::Restored;

const NAME: &str = "hookmill backup";
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(oneof = "Content", tags = "1, 2, 3, 4, 5")]
    content: Option<Content>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Content {
    #[prost(message, tag = "1")]
    Header(Header),
    #[prost(message, tag = "2")]
    Rows(Rows),
    #[prost(message, tag = "3")]
    Tail(Tail),
    #[prost(message, tag = "4")]
    History(History),
    #[prost(message, tag = "5")]
    End(End),
}

#[derive(Clone, PartialEq, Message)]
struct Header {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    format: u32,
    /// A random id, by which a repeated restore recognises the same backup.
    #[prost(fixed64, tag = "3")]
    id: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Rows {
    #[prost(uint32, tag = "1")]
    app: u32,
    #[prost(string, tag = "2")]
    channel: String,
    #[prost(int64, tag = "3")]
    generation: i64,
    #[prost(message, required, tag = "4")]
    rows: SavedRows,
}

impl Rows {
    fn scope(&self) -> Scope {
        Scope::new(self.app, &self.channel, self.generation)
    }
}

/// Records of one partition that were not yet handled when the backup began. Those of deleted data are left out.
#[derive(Clone, PartialEq, Message)]
struct Tail {
    #[prost(string, tag = "1")]
    topic: String,
    #[prost(uint32, tag = "2")]
    partition: u32,
    #[prost(int64, repeated, tag = "3")]
    offsets: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    records: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
struct History {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<HistoryEntry>,
}

#[derive(Clone, PartialEq, Message)]
struct End {
    #[prost(message, required, tag = "1")]
    catalog: CatalogEdit,
    /// An offset above every offset in the file. A restore subtracts it to make them all negative.
    #[prost(int64, tag = "2")]
    end_offset: i64,
    /// The embedded back end's own `secrets.key`, which a copy of its folder would hold too.
    #[prost(string, tag = "3")]
    secrets_keys: String,
}
