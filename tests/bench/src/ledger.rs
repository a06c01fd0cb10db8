//! The proof that nothing was lost. Every generated event holds its serial number once, as `~` and nine digits, so
//! one search finds it in a Kafka record, a row, a reply or an export, whichever program wrote that.

use std::fmt;
use std::io::BufRead;

use anyhow::{Result, ensure};

const MARK: u8 = b'~';
const DIGITS: usize = 9;

pub struct Serial(pub usize);

impl fmt::Display for Serial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:0DIGITS$}", MARK as char, self.0)
    }
}

/// How often each serial number was seen.
#[derive(Default)]
pub struct Found(Vec<u8>);

impl Found {
    pub fn search(&mut self, text: impl BufRead) -> Result<()> {
        for piece in text.split(MARK).skip(1) {
            let piece = piece?;
            let serial = piece.get(..DIGITS).and_then(|digits| str::from_utf8(digits).ok()?.parse::<usize>().ok());
            if let Some(serial) = serial {
                self.0.resize(self.0.len().max(serial + 1), 0);
                self.0[serial] = self.0[serial].saturating_add(1);
            }
        }
        Ok(())
    }

    pub fn total(&self) -> usize {
        self.0.iter().copied().map(usize::from).sum()
    }

    /// Fails unless each of `acknowledged` was seen once.
    pub fn check(&self, acknowledged: impl IntoIterator<Item = usize>) -> Result<()> {
        let copies = |serial: usize| self.0.get(serial).copied().unwrap_or(0);
        let (lost, doubled): (Vec<_>, Vec<_>) =
            acknowledged.into_iter().filter(|&serial| copies(serial) != 1).partition(|&serial| copies(serial) == 0);
        for (serials, fate) in [(lost, "missing"), (doubled, "there twice")] {
            let count = serials.len();
            ensure!(count == 0, "{count} acknowledged events are {fate}; the first holds {}", Serial(serials[0]));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(serials: &[usize]) -> Found {
        let text: String = serials.iter().map(|&serial| format!(r#"{{"a":"~x","b":"{}"}}"#, Serial(serial))).collect();
        let mut found = Found::default();
        found.search(std::io::BufReader::with_capacity(7, text.as_bytes())).unwrap();
        found
    }

    #[test]
    fn events_in_any_order_pass() {
        found(&[2, 0, 1]).check(0..3).unwrap();
    }

    #[test]
    fn a_copy_does_not_stand_in_for_a_lost_event() {
        let error = found(&[0, 0, 2]).check(0..3).unwrap_err();
        assert_eq!(error.to_string(), "1 acknowledged events are missing; the first holds ~000000001");
    }

    #[test]
    fn a_doubled_event_fails() {
        assert!(found(&[0, 1, 1]).check(0..2).unwrap_err().to_string().contains("twice"));
    }
}
