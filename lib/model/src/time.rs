//! Event times, which have millisecond precision and keep the UTC offset that they came with.

use std::fmt;
use std::str::FromStr;

use hookmill_proto::{Millis, quote};
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use jiff::fmt::temporal::{DateTimePrinter, Pieces};
use jiff::tz::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventTime {
    millis: Millis,
    offset_minutes: i32,
}

impl EventTime {
    /// 0000-01-02 to 9999-12-30: four-digit years at any offset.
    pub const RANGE: std::ops::RangeInclusive<Millis> = -62_167_132_800_000..=253_402_128_000_000;

    /// Times outside `RANGE` are moved to its nearer end.
    pub fn utc(millis: Millis) -> Self {
        Self::at_offset(millis, 0)
    }

    pub(crate) fn at_offset(millis: Millis, offset_minutes: i32) -> Self {
        Self { millis: millis.clamp(*Self::RANGE.start(), *Self::RANGE.end()), offset_minutes }
    }

    pub fn millis(self) -> Millis {
        self.millis
    }

    pub(crate) fn offset_minutes(self) -> i32 {
        self.offset_minutes
    }

    /// Parses a time, taking one without an offset as UTC. Use it only where the sender documents that.
    pub fn parse_assuming_utc(text: &str) -> Result<Self, String> {
        Self::parse(text, Some(Offset::UTC))
    }

    /// Parses Unix time in seconds, without guessing the unit from the number of digits.
    pub fn from_unix_seconds(text: &str) -> Option<Self> {
        Self::checked(unix_millis(text, 3)?, Offset::UTC)
    }

    fn checked(millis: Millis, offset: Offset) -> Option<Self> {
        Self::RANGE.contains(&millis).then_some(Self { millis, offset_minutes: offset.seconds() / 60 })
    }

    fn parse(text: &str, assumed: Option<Offset>) -> Result<Self, String> {
        let text = text.trim();
        let from_timestamp =
            |at: Timestamp, offset| Self::checked(at.as_nanosecond().div_euclid(1_000_000) as i64, offset);
        let from_pieces = |pieces: Pieces<'_>| {
            let offset = pieces.to_numeric_offset().or(assumed).ok_or_else(|| {
                format!("is {}, which has no offset, so its time zone is unknown: add Z or +hh:mm", quote(text))
            })?;
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            let time = offset.to_timestamp(civil).ok().and_then(|at| from_timestamp(at, offset));
            time.map(Some).ok_or_else(|| {
                format!("is {}, outside the range from 0000-01-02T00:00Z to 9999-12-30T00:00Z", quote(text))
            })
        };
        let time = if let Ok(pieces) = Pieces::parse(text) {
            from_pieces(pieces)?
        } else if let Ok(pieces) = Pieces::parse(&joined_offset(text)) {
            from_pieces(pieces)?
        } else if let Ok(zoned) = rfc2822::parse(text) {
            from_timestamp(zoned.timestamp(), zoned.offset())
        } else {
            unix_time(text).and_then(|millis| Self::checked(millis, Offset::UTC))
        };
        time.ok_or_else(|| format!("is {}, expected a time such as 2024-03-01T10:00:00.000Z", quote(text)))
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
        let at = Timestamp::from_millisecond(self.millis).expect("within RANGE");
        match Offset::from_seconds(self.offset_minutes.saturating_mul(60)) {
            Ok(offset) if offset != Offset::UTC => PRINTER.print_timestamp_with_offset(&at, offset, out),
            _ => PRINTER.print_timestamp(&at, out),
        }
        .expect("writing to a Vec cannot fail");
    }
}

/// Reads ISO 8601 with an offset, its spellings in SQL, Ruby and Go, RFC 2822, and Unix time.
///
/// The error continues a sentence that starts with the field's name.
impl FromStr for EventTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, None)
    }
}

impl fmt::Display for EventTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::with_capacity(29);
        self.write(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}

/// Rewrites forms such as `2024-03-01 10:00:00 UTC` and `2024-03-01 10:00:00 +0100 CET` as ISO 8601. Any other text
/// gives an empty string.
fn joined_offset(text: &str) -> String {
    let Some((at, _)) = text.match_indices(' ').find(|(at, _)| *at > "2024-03-01".len()) else {
        return String::new();
    };
    match text[at + 1..].split(' ').collect::<Vec<_>>()[..] {
        ["UTC" | "GMT" | "Z"] => format!("{}Z", &text[..at]),
        [offset] | [offset, _] if offset.starts_with(['+', '-']) => format!("{}{offset}", &text[..at]),
        _ => String::new(),
    }
}

/// Infers the unit from the number of digits, which works for times from 2001 to 2286. Other lengths are ambiguous.
fn unix_time(text: &str) -> Option<Millis> {
    match text.find('.').unwrap_or(text.len()) {
        9 | 10 => unix_millis(text, 3),
        13 => unix_millis(text, 0),
        digits @ (16 | 19) if text.bytes().take(digits).all(|byte| byte.is_ascii_digit()) => text[..13].parse().ok(),
        _ => None,
    }
}

/// Moves the decimal point `shift` places, without passing through a float.
fn unix_millis(text: &str, shift: usize) -> Option<Millis> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    format!("{whole}{fraction:0<shift$.shift$}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(text: &str) -> Result<String, String> {
        text.parse::<EventTime>().map(|time| time.to_string())
    }

    #[test]
    fn usual_spellings_are_one_time() {
        for text in [
            "2024-03-01T10:00:00Z",
            "2024-03-01t10:00:00.000z",
            "2024-03-01T10:00Z",
            "2024-03-01 10:00:00+00",
            "2024-03-01T10:00:00.000000+0000",
            "20240301T100000Z",
            "2024-03-01 10:00:00 UTC",
            "2024-03-01 10:00:00 +0000 UTC",
            "Fri, 01 Mar 2024 10:00:00 GMT",
            "1709287200",
            "1709287200.0",
            "1709287200000",
            "1709287200000000",
        ] {
            assert_eq!(printed(text).as_deref(), Ok("2024-03-01T10:00:00.000Z"), "{text}");
        }
    }

    #[test]
    fn the_offset_stays_and_digits_past_the_millisecond_go() {
        assert_eq!(printed("2020-01-02T03:04:05.678912-05:00").unwrap(), "2020-01-02T03:04:05.678-05:00");
        assert_eq!(printed("1969-12-31T23:59:59.9999+05:45").unwrap(), "1969-12-31T23:59:59.999+05:45");
    }

    #[test]
    fn an_ambiguous_time_is_refused_with_the_cause() {
        assert!(printed("2024-03-01T10:00:00").unwrap_err().contains("no offset"));
        for text in ["01/02/2024 10:00", "yesterday", "12", "", "2024-03-01 10:00:00 CST", "170928720000"] {
            assert!(printed(text).unwrap_err().contains("expected a time"), "{text}");
        }
    }
}
