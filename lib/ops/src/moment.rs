//! Times as operators type them.

use std::time::Duration;

use hookmill_clock::now;
use hookmill_model::{EventTime, Millis};

/// Parses a timestamp, a date (as the start of that day in UTC), or a duration (as that long ago).
pub fn moment(text: &str) -> Result<Millis, String> {
    match humantime::parse_duration(text) {
        Ok(ago) => Ok(now().saturating_sub(millis(ago)).max(0)),
        Err(_) if text.len() == "2025-01-31".len() && text.contains('-') => {
            EventTime::parse_assuming_utc(text).map(EventTime::millis).map_err(|problem| format!("it {problem}"))
        }
        Err(_) => {
            text.parse().map(EventTime::millis).map_err(|problem| format!("it {problem}, or how long ago, such as 2h"))
        }
    }
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Spells out a duration, as in `6 minutes`, because `6m` could be read as months.
pub fn in_words(ms: Millis) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000)];
    let counts =
        units.into_iter().scan(ms, |left, (name, size)| Some((name, std::mem::replace(left, *left % size) / size)));
    let words = counts
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!("{count} {name}{}", if count == 1 { "" } else { "s" }));
    Vec::from_iter(words).join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_date_starts_in_utc_and_a_time_still_needs_its_offset() {
        assert_eq!(moment("1970-01-02"), Ok(86_400_000));
        assert!(moment("2025-01-31T10:00").unwrap_err().contains("no offset"));
    }

    #[test]
    fn durations_are_spelled_out() {
        assert_eq!([360_000, 90_000_000].map(in_words), ["6 minutes", "1 day and 1 hour"]);
    }
}
