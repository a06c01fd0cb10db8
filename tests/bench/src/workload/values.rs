//! Seeded values for payloads, varied enough that compression gains no more than it would on real traffic.

use std::ops::Range;

use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::ledger::Serial;

const USERS: u64 = 100_000;
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
const WORDS: [&str; 32] = [
    "amber", "basket", "canvas", "delta", "ember", "fjord", "garden", "harbor", "indigo", "jacket", "kettle",
    "lantern", "meadow", "nickel", "orchard", "pepper", "quartz", "ribbon", "saddle", "timber", "umbra", "velvet",
    "walnut", "xenon", "yarrow", "zephyr", "anchor", "bridge", "copper", "drift", "easel", "flint",
];

#[derive(Clone, Copy)]
pub enum Times {
    /// Rising from now, at 20,000 events a second.
    Present,
    /// Anywhere in that many past days.
    Past { days: i64 },
}

impl Times {
    pub const ONE_DAY: Self = Self::Past { days: 1 };
    pub const TEN_YEARS: Self = Self::Past { days: 3652 };
}

pub struct Values {
    random: Xoshiro256PlusPlus,
    times: Times,
    now_millis: i64,
    next_serial: usize,
}

impl Values {
    pub fn new(seed: u64, times: Times) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { random, times, now_millis: Timestamp::now().as_millisecond(), next_serial: 0 }
    }

    pub fn serial(&mut self) -> Serial {
        self.next_serial += 1;
        Serial(self.next_serial - 1)
    }

    pub fn time(&mut self) -> Timestamp {
        let offset_millis = match self.times {
            Times::Present => self.next_serial as i64 / 20,
            Times::Past { days } => -self.random.random_range(0..days * DAY_MILLIS),
        };
        Timestamp::from_millisecond(self.now_millis + offset_millis).expect("within years of now")
    }

    pub fn user(&mut self) -> u64 {
        self.number(0..USERS)
    }

    pub fn number(&mut self, range: Range<u64>) -> u64 {
        self.random.random_range(range)
    }

    pub fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.random_range(0..choices.len())]
    }

    pub fn word(&mut self) -> &'static str {
        self.pick(&WORDS)
    }

    pub fn words(&mut self, count: usize) -> String {
        (0..count).map(|_| self.word()).collect::<Vec<_>>().join(" ")
    }

    pub fn hex(&mut self, digits: usize) -> String {
        hex::encode((0..digits / 2).map(|_| self.random.random()).collect::<Vec<u8>>())
    }

    pub fn uuid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|digits| self.hex(digits)).join("-")
    }

    pub fn ip(&mut self) -> String {
        format!("{}.{}", self.pick(&["192.0.2", "198.51.100", "203.0.113"]), self.number(1..255))
    }
}
