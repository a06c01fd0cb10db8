"""What was sent and acknowledged, and how that compares with what Hookmill holds."""

import threading
from collections import Counter
from dataclasses import dataclass, field

from rig.deliveries import Delivery


@dataclass
class Entry:
    delivery: Delivery
    receipts: list[str] = field(default_factory=list)
    """One for each request that got a 2xx."""
    unanswered: int = 0
    """Requests that got anything else, which Hookmill is free to keep or not."""


@dataclass(frozen=True)
class Holdings:
    """What Hookmill says that it has."""

    events: list[tuple[str, str]]
    """Each event's name and entity."""
    letters: list[str]
    """Each dead letter's receipt."""
    stats: Counter[str]
    """By event name."""


@dataclass(frozen=True)
class Tally:
    acknowledged: int
    lost: int
    doubled: int
    stats_off: int

    @property
    def is_exact(self) -> bool:
        return self.lost == self.doubled == self.stats_off == 0


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: list[Entry] = []
        self.acknowledged = 0

    def open(self, delivery: Delivery) -> Entry:
        entry = Entry(delivery)
        with self._lock:
            self._entries.append(entry)
        return entry

    def record(self, entry: Entry, receipt: str | None) -> None:
        with self._lock:
            if receipt is None:
                entry.unanswered += 1
            else:
                entry.receipts.append(receipt)
                self.acknowledged += 1

    def receipts(self) -> set[str]:
        return {receipt for entry in self._entries for receipt in entry.receipts}

    def tally(self, held: Holdings) -> Tally:
        lost_events, doubled_events = self._compare_events(held)
        lost_letters, doubled_letters = self._compare_letters(held)
        return Tally(
            self.acknowledged, lost_events + lost_letters, doubled_events + doubled_letters, self._stats_off(held)
        )

    def _compare_events(self, held: Holdings) -> tuple[int, int]:
        """An event that nobody sent counts as doubled."""
        sent = Counter(event for entry in self._entries for event in _events_of(entry))
        due = Counter(event for entry in self._entries if entry.receipts for event in _events_of(entry))
        stored = Counter(held.events)
        return (due - stored).total(), (stored - sent).total()

    def _compare_letters(self, held: Holdings) -> tuple[int, int]:
        broken = [entry for entry in self._entries if not entry.delivery.entities]
        due = Counter(receipt for entry in broken for receipt in entry.receipts)
        stored = Counter(held.letters)
        allowed = sum(entry.unanswered for entry in broken)
        return (due - stored).total(), max(0, (stored - due).total() - allowed)

    def _stats_off(self, held: Holdings) -> int:
        """Stats count each request that was kept. That number is known, unless a retry went unanswered."""
        stored = set(held.events)
        least: Counter[str] = Counter()
        most: Counter[str] = Counter()
        for entry in self._entries:
            for event in _events_of(entry):
                if entry.receipts or event in stored:
                    least[entry.delivery.event] += max(1, len(entry.receipts))
                    most[entry.delivery.event] += len(entry.receipts) + entry.unanswered
        return (least - held.stats).total() + (held.stats - most).total()


def _events_of(entry: Entry) -> list[tuple[str, str]]:
    return [(entry.delivery.event, entity) for entity in entry.delivery.entities]
