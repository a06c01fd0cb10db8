//! The format version that every record on a topic carries.

use bytes::Bytes;
use prost::Message;

use crate::{DeadLetter, Delivery, Event, Outcomes};

/// The format that this release writes, and the highest that it reads.
pub const FORMAT: u32 = 1;

/// The most that one event, or one outcome, may take when made from a body of `body_bytes`.
///
/// The later topics are sized by the same rule, so whatever the gateway accepted can move on.
pub const fn max_derived_bytes(body_bytes: usize) -> usize {
    2 * body_bytes + (1 << 20)
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// Written by a later release. Skipping it would lose it.
    #[error("a record has format {0}, and this release reads up to {FORMAT}: upgrade this worker")]
    Newer(u32),
    /// Not Hookmill's. Waiting would block the partition for good.
    #[error("a record was not written by Hookmill")]
    Foreign,
}

pub trait Record: Message + Default {
    fn format(&self) -> u32;

    fn read(bytes: Bytes) -> Result<Self, Unreadable> {
        let record = Self::decode(bytes).map_err(|_| Unreadable::Foreign)?;
        match record.format() {
            0 => Err(Unreadable::Foreign),
            1..=FORMAT => Ok(record),
            newer => Err(Unreadable::Newer(newer)),
        }
    }
}

macro_rules! records {
    ($($record:ty),*) => {$(
        impl Record for $record {
            fn format(&self) -> u32 {
                self.format
            }
        }
    )*};
}

records!(Delivery, Event, DeadLetter, Outcomes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_record_is_told_from_a_foreign_one() {
        let read = |format| Delivery::read(Delivery { format, ..Delivery::default() }.encode_to_vec().into());
        assert!(read(FORMAT).is_ok());
        assert!(matches!(read(FORMAT + 1), Err(Unreadable::Newer(_))));
        assert!(matches!(Delivery::read(Bytes::from_static(b"hello")), Err(Unreadable::Foreign)));
    }
}
