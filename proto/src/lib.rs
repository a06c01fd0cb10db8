//! The records on Hookmill's topics, their ids, and the one place where an Event is validated.
//!
//! Nothing here knows of Kafka, a store or HTTP.

mod draft;
mod error;
mod event;
mod headers;
mod ids;
pub mod json;
mod record;
mod submission;
mod time;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/hookmill.v1.rs"));
}

pub use draft::{Draft, MAX_NAME_BYTES, Origin, ValidEvent};
pub use error::quote;
pub use generated::*;
pub use headers::Headers;
pub use ids::{AppId, EntityHash, EventId, Identity, Place, Receipt};
pub use record::{FORMAT, Record, Unreadable, max_derived_bytes};
pub use submission::Submission;
pub use time::{EventTime, Millis, now};
