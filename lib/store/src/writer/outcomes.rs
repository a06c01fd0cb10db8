//! Storing outcomes: the receipt, the dead letters that open or close, and the counts that change.

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_model::{Entry, History, LetterChange, LetterId, Receipt, Scope, Source, Subject, SubjectId};
use hookmill_proto::{Outcome, Purpose};

use super::{BatchWrite, OutcomeRun};
use crate::Result;
use crate::packs::can_be_packed;
use crate::stamp::Stamp;

type Histories = HashMap<(Scope, Receipt), (History, Stamp)>;

impl BatchWrite<'_> {
    pub async fn add_outcomes(&mut self, runs: Vec<OutcomeRun>) -> Result<()> {
        // A first outcome needs no read, since its rows get lower write timestamps than those of any later outcome.
        let needs_read = |outcome: &Outcome| {
            self.least_stamp.is_some() || outcome.is_deferred || outcome.purpose() != Purpose::First
        };
        let outcomes = runs.iter().flat_map(|run| &run.outcomes).filter(|(.., outcome)| needs_read(outcome));
        let keys = Vec::from_iter(outcomes.map(|(scope, receipt, _)| (*scope, *receipt)));
        let mut histories: Histories = keys.iter().copied().zip(self.store.stamped_histories(&keys).await?).collect();

        for OutcomeRun { partition, offsets, kinds, outcomes } in runs {
            let source = Source::Deliveries(partition);
            let kinds = Vec::from_iter(kinds.into_iter().map(|kind| self.counter.subject(Subject::Events(kind))));
            for (scope, receipt, outcome) in outcomes {
                let entry = Entry { scope, source, offset: outcome.offset, received_at: receipt.received_at() };
                // These fields are left out, since the row's key and partition already imply them.
                let outcome =
                    Outcome { receipt: Bytes::new(), channel: String::new(), revision: 0, generation: None, ..outcome };
                match histories.get_mut(&(scope, receipt)) {
                    Some(known) => self.add_outcome(entry, receipt, outcome, &kinds, known),
                    None if can_be_packed(&outcome) => {
                        self.count_events(entry, outcome.converted.iter().map(|event| event.kind), &kinds);
                        self.changes.pack_outcome(scope, receipt, &outcome);
                    }
                    None => self.add_outcome(entry, receipt, outcome, &kinds, &mut Default::default()),
                }
            }
            self.counter.mark_seen(source, offsets);
        }
        Ok(())
    }

    fn add_outcome(
        &mut self,
        entry: Entry,
        receipt: Receipt,
        outcome: Outcome,
        kinds: &[SubjectId],
        (history, stamp): &mut (History, Stamp),
    ) {
        let is_deferred = outcome.is_deferred;
        let Some(effects) = history.record(outcome) else { return };
        if effects.is_new {
            // A deferral has to beat a first outcome that another converter sends for the same offset.
            *stamp = if is_deferred { stamp.next().next() } else { stamp.next() };
        }
        if history.outcomes.iter().any(|it| it.purpose() == Purpose::Discard)
            && history.delivery_status().has_lost_its_body()
        {
            self.changes.blank_body(entry.scope, receipt);
        }
        match &history.outcomes[..] {
            [only] if can_be_packed(only) => self.changes.pack_outcome(entry.scope, receipt, only),
            _ => {
                *stamp = self.least_stamp.map_or(*stamp, |least| least.max(*stamp));
                self.changes.put_history(entry.scope, receipt, history, *stamp);
            }
        }

        self.count_events(entry, effects.event_kinds.into_iter(), kinds);
        if effects.rejections > 0 {
            self.count(entry, Subject::Rejections(()), effects.rejections as i64);
        }
        for LetterChange { group, item, count, now } in effects.letters {
            let id = LetterId { receipt, item };
            self.changes.set_letter(entry.scope, group.id(receipt.app()), id, now.as_ref(), *stamp);
            if count != 0 {
                self.count(entry, Subject::Letters(group), count);
            }
        }
    }

    fn count(&mut self, entry: Entry, subject: Subject, by: i64) {
        let subject = self.counter.subject(subject);
        self.counter.count(entry, subject, by);
    }

    fn count_events(&mut self, entry: Entry, indexes: impl Iterator<Item = u32>, kinds: &[SubjectId]) {
        for kind in indexes.filter_map(|index| kinds.get(index as usize)) {
            self.counter.count(entry, *kind, 1);
        }
    }
}
