"""One scenario's Hookmill: a namespace or data folder of its own, one app, and the processes that it starts."""

import json
import random
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rig.checks import expect, wait_until
from rig.cluster import clean_environment
from rig.deliveries import without_id
from rig.ledger import Entry, Holdings, Ledger, Tally
from rig.load import ACCEPTED, NUMBERS_PER_SENDER, SENDERS, Load, Sender
from rig.process import Process, get

PARTITIONS = 4
PARTITIONS_OF = {"converter": PARTITIONS, "sink": 3 * PARTITIONS}
WORKER_STAGES = tuple(PARTITIONS_OF)
KEY = "the-access-key-of-the-fault-suite"
STALE_HEADER = "Hookmill-Stale"


def free_ports(ports: range) -> Iterator[int]:
    for port in ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


class Pipeline:
    def __init__(self, binary: Path, folder: Path, ports: Iterator[int], chance: random.Random) -> None:
        self.folder, self.chance = folder, chance
        self.settings: dict[str, str] = {}
        self.ledger = Ledger()
        self._binary, self._ports = binary, ports
        self._processes: list[Process] = []
        self._next_number = 1
        folder.mkdir()

    def close(self) -> None:
        for process in self._processes:
            process.kill()

    def name_of(self, topic_or_group: str) -> str:
        return f"{self.settings['HOOKMILL_NAMESPACE']}.{topic_or_group}"

    def attempt(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._binary, *words],
            env=clean_environment() | self.settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def command(self, *words: str) -> str:
        done = self.attempt(*words)
        expect(done.returncode == 0, f"`hookmill {' '.join(words)}` to work:\n{done.stdout[-800:]}{done.stderr[-800:]}")
        return done.stdout

    def make_app(self) -> None:
        self.command("app", "new", "shop", "--access-key", KEY)

    def launch(self, role: str, *flags: str) -> Process:
        log = self.folder / f"{role}-{len(self._processes) + 1}.log"
        ports = next(self._ports), next(self._ports)
        process = Process([str(self._binary), role, *flags], clean_environment() | self.settings, ports, log)
        self._processes.append(process)
        return process

    def start(self, *roles: str) -> list[Process]:
        started = [self.launch(role) for role in roles]
        for process in started:
            process.wait_until_ready()
        return started

    def _numbers(self, count: int) -> range:
        self._next_number += count
        return range(self._next_number - count, self._next_number)

    def _sender(self, gateways: list[Process]) -> Sender:
        return Sender(self.ledger, KEY, gateways, random.Random(self.chance.random()))

    def load(self, gateways: list[Process]) -> Load:
        """The list may change while the load runs."""
        senders = [(self._sender(gateways), self._numbers(NUMBERS_PER_SENDER)) for _ in range(SENDERS)]
        return Load(self.ledger, senders, self.chance)

    def send(self, gateway: Process, count: int) -> list[Entry]:
        """That many deliveries of one event each, with no sender's id."""
        entries = [self.ledger.open(without_id(number)) for number in self._numbers(count)]
        self.send_entries(gateway, entries)
        return entries

    def send_entries(self, gateway: Process, entries: list[Entry]) -> None:
        with closing(self._sender([gateway])) as sender:
            for entry in entries:
                answer = sender.send(entry)
                expect(answer == ACCEPTED, f"a delivery to be accepted, not {answer}")

    def pause(self, least: float, most: float) -> None:
        time.sleep(self.chance.uniform(least, most))

    def tally(self, gateway: Process) -> Tally:
        """Counts once, as soon as Hookmill itself says that a read is fresh."""
        found: list[Holdings | None] = []

        def is_settled() -> bool:
            found.append(self._holdings(gateway))
            return found[-1] is not None

        wait_until(is_settled, "the pipeline to catch up", 180)
        assert found[-1] is not None
        return self.ledger.tally(found[-1])

    def _holdings(self, gateway: Process) -> Holdings | None:
        stats = _read_fresh(gateway, "/stats.json?")
        if stats is None:
            return None
        events = _read_fresh(gateway, "/events.json?limit=-1&")
        letters = self.command("dead-letters", "list", "--json").splitlines()
        # A request that timed out may yet arrive, between one read and the next.
        again = _read_fresh(gateway, "/stats.json?")
        if events is None or again is None or again["longLive"]["basic"] != stats["longLive"]["basic"]:
            return None
        counted: Counter[str] = Counter()
        for row in stats["longLive"]["basic"]:
            counted[row["key"]["event"]] += row["value"]
        stored = [(event["event"], event["entityId"]) for event in events]
        return Holdings(stored, [json.loads(line)["receipt"] for line in letters], counted)


def _read_fresh(gateway: Process, path: str) -> Any:
    """The answer's JSON, or None if it is stale or missing."""
    gateway.expect_running()
    answer = get(gateway.port, f"{path}accessKey={KEY}", seconds=60)
    if answer is None or answer.status == 503 or STALE_HEADER in answer.headers:
        return None
    expect(answer.status in (200, 404), f"{path} to answer, not {answer.status} {answer.body[:200]!r}")
    return json.loads(answer.body) if answer.status == 200 else []


def wait_until_shared(workers: list[Process]) -> float:
    """Until these workers of one stage hold all of its partitions, as evenly as they divide. Returns how long it took."""
    role = workers[0].role
    total, topics = PARTITIONS_OF[role], PARTITIONS_OF[role] // PARTITIONS

    def is_shared() -> bool:
        held = [worker.metric("hookmill_assigned_partitions") for worker in workers]
        return sum(held) == total and max(held) - min(held) <= topics and min(held) > 0

    return wait_until(is_shared, f"{len(workers)} of {role} to share {total} partitions")
