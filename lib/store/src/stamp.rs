//! Write timestamps. Of two writes to one row, both back ends keep the one with the higher timestamp.
//!
//! A timestamp never decides between two records: the model does, and the winning row then gets a timestamp above the
//! one that it replaces. Otherwise an event's rows have its time of receipt as their timestamp. So one partition
//! deletion with a past timestamp removes the expired rows and keeps all later ones.

use hookmill_model::Millis;

/// A write timestamp, in microseconds. Some rows use an offset or a version number in place of a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub i64);

impl Stamp {
    /// The highest timestamp, for deleting rows that will never be written again.
    pub const FINAL: Self = Self(i64::MAX);

    pub fn at(time: Millis) -> Self {
        Self(time.saturating_mul(1000))
    }

    pub fn time(self) -> Millis {
        self.0.div_euclid(1000)
    }

    /// The lowest timestamp that beats this one.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The highest timestamp that this one beats.
    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

/// A numbered period of `MS` milliseconds. Rows whose write timestamps fall in the same period expire together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExpiryPeriod(pub i64);

impl ExpiryPeriod {
    pub const MS: Millis = 5000;

    pub fn of(stamp: Stamp) -> Self {
        Self(stamp.time().div_euclid(Self::MS))
    }

    pub fn last_stamp(self) -> Stamp {
        Stamp::at((self.0 + 1) * Self::MS).previous()
    }
}
