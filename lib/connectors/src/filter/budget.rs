//! How much of a converter's time a slow filter may take before its deliveries are set aside.
//!
//! Each delivery has an allowance that ordinary filters stay well within. What it takes beyond that is the debt of its
//! app and filter, which time pays off slowly.

use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_model::AppId;
use hookmill_proto::Delivery;

const ALLOWANCE: Duration = Duration::from_micros(500);
const ALLOWANCE_PER_BYTE: Duration = Duration::from_nanos(200);
/// The debt at which an app's deliveries are deferred. It is also the CPU limit for one delivery under a budget.
pub const MAX_DEBT: Duration = Duration::from_millis(100);
/// The limit on one filter's debt summed over all apps, since a shared filter may be slow for each of them.
const MAX_FILTER_DEBT: Duration = Duration::from_millis(400);
/// Debt is repaid at the elapsed time divided by this, which bounds the share of time that a slow filter gets.
const REPAYMENT_DIVISOR: u32 = 50;

/// The debts by filter, and then by app.
#[derive(Default)]
pub struct CpuBudget {
    debts: HashMap<Bytes, HashMap<AppId, Duration>>,
    repaid_at: Option<Instant>,
}

impl CpuBudget {
    pub fn repay(&mut self, now: Instant) {
        let repaid = self.repaid_at.replace(now).map_or(Duration::ZERO, |last| (now - last) / REPAYMENT_DIVISOR);
        self.debts.retain(|_, debts| {
            let share = repaid / debts.len() as u32;
            debts.retain(|_, debt| {
                *debt = debt.saturating_sub(share);
                !debt.is_zero()
            });
            !debts.is_empty()
        });
    }

    pub(crate) fn allows(&self, delivery: &Delivery) -> bool {
        self.debts.get(&delivery.filter_hash).is_none_or(|debts| {
            debts.get(&delivery.app_id).is_none_or(|debt| *debt < MAX_DEBT)
                && debts.values().sum::<Duration>() < MAX_FILTER_DEBT
        })
    }

    pub(crate) fn charge(&mut self, delivery: &Delivery, cpu_time: Duration) {
        if let Some(excess) = cpu_time.checked_sub(ALLOWANCE + ALLOWANCE_PER_BYTE * delivery.body.len() as u32) {
            self.add_debt(delivery, excess);
        }
    }

    /// Puts the app's filter over budget, after one of its deliveries has killed the filter process.
    pub(crate) fn exhaust(&mut self, delivery: &Delivery) {
        self.add_debt(delivery, 2 * MAX_DEBT);
    }

    fn add_debt(&mut self, delivery: &Delivery, debt: Duration) {
        // The hash is copied, since a slice would keep its whole batch of records in memory.
        *self
            .debts
            .entry(Bytes::copy_from_slice(&delivery.filter_hash))
            .or_default()
            .entry(delivery.app_id)
            .or_default() += debt;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(app_id: AppId, filter: &'static str) -> Delivery {
        Delivery { app_id, filter_hash: filter.into(), ..Delivery::default() }
    }

    #[test]
    fn only_the_slow_app_and_filter_wait_and_only_for_a_while() {
        let (mut budget, start) = (CpuBudget::default(), Instant::now());
        budget.repay(start);
        (0..10_000).for_each(|_| budget.charge(&of(2, "a"), ALLOWANCE));
        (0..30).for_each(|_| budget.charge(&of(1, "a"), Duration::from_millis(5)));
        assert_eq!([of(1, "a"), of(2, "a"), of(1, "b")].map(|it| budget.allows(&it)), [false, true, true]);
        budget.repay(start + Duration::from_secs(5));
        assert!(budget.allows(&of(1, "a")));
    }

    #[test]
    fn a_filter_that_is_slow_for_many_apps_is_not_tried_for_each() {
        let mut budget = CpuBudget::default();
        (1..=2).for_each(|app| budget.exhaust(&of(app, "a")));
        assert_eq!([of(3, "a"), of(3, "b")].map(|it| budget.allows(&it)), [false, true]);
    }
}
