//! Times, durations and limits, as operators type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use hookmill_model::{EventTime, Millis, text_form};
use hookmill_ops::{millis, moment};

/// A time that is displayed in UTC. It can also be parsed from a date, or from a duration meaning that long ago.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Millis);

impl Time {
    pub fn now() -> Self {
        Self(hookmill_clock::now())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        EventTime::utc(self.0).fmt(formatter)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        moment(text).map(Self)
    }
}

text_form!(Time, "examples": ["2h"]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Millis);

impl Span {
    const DAY_MS: Millis = 86_400_000;

    pub const fn one_day() -> Self {
        Self(Self::DAY_MS)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % Self::DAY_MS {
            0 if self.0 > 0 => write!(formatter, "{}d", self.0 / Self::DAY_MS),
            _ => humantime::format_duration(Duration::from_millis(self.0.unsigned_abs())).fmt(formatter),
        }
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text)
            .map(|duration| Self(millis(duration)))
            .map_err(|error| format!("{error}; expected such as 12h or 90d"))
    }
}

text_form!(Span, "examples": ["90d"]);

/// A limit, or `none` for its removal.
#[derive(Clone, Copy, Debug)]
pub struct Limit<T>(pub Option<T>);

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(limit) => limit.fmt(formatter),
            None => formatter.write_str("none"),
        }
    }
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" | "forever" => Ok(Self(None)),
            _ => text.parse().map(|limit| Self(Some(limit))).map_err(|error| format!("{error}, or `none`")),
        }
    }
}

text_form!(Limit<Span>, "examples": ["90d"]);
text_form!(Limit<std::num::NonZeroU32>, "examples": ["100"]);
