//! Hookmill's rules, as pure functions: nothing here reads a clock, a topic or a store.
//!
//! | Question | Answered in |
//! |---|---|
//! | Is this a valid event? | `draft` |
//! | Which copies are one event? | `ids` |
//! | Which copy or write wins? | `claim` |
//! | What became of a delivery? | `delivery_status`, `history` |
//! | What does converting it again change? | `reconvert` |
//! | Has this record's data been deleted? | `scope` |
//! | Has this record been counted? | `counting` |

mod claim;
mod counting;
mod deferred;
mod delivery_status;
mod draft;
pub mod event;
mod histogram;
mod history;
mod ids;
pub mod json;
mod letter;
pub mod reconvert;
mod scope;
mod shapes;
mod submission;
mod text_form;
mod time;

pub use claim::{Claim, Resolution, Write, resolve};
pub use counting::{Counter, Entry, Period, Source, Subject, SubjectId, Tally, TallyUpdate};
pub use deferred::{Deferred, FilterStream};
pub use delivery_status::{DESTINATION_PREFIX, Dead, DeliveryState, DeliveryStatus, LetterState};
pub use draft::{Draft, Envelope, MAX_NAME_BYTES, ValidEvent};
pub use history::{Effects, History, LetterChange};
pub use hookmill_proto::Millis;
pub use ids::{AppId, EntityHash, EventId, FormerId, IdKind, Identity, Receipt, RowKey};
pub use letter::{Group, GroupId, Letter, LetterId};
pub use scope::{Arrival, Channel, Cut, Retention, Scope};
pub use shapes::{ErrorJson, EventJson, NewEventJson, OriginJson};
pub use submission::Submission;
pub use time::EventTime;
