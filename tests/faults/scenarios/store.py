"""The CQL server fails."""

import re
import time
from collections.abc import Callable

from rig.checks import expect, wait_until
from rig.load import ACCEPTED, Load
from rig.pipeline import WORKER_STAGES, wait_until_shared
from rig.scenario import Result, Rig

MAX_POLL_SECONDS = 10


def store_away(rig: Rig) -> Result:
    pipeline = rig.on_cluster()
    properties = pipeline.folder / "kafka.properties"
    properties.write_text(f"max.poll.interval.ms={MAX_POLL_SECONDS * 1000}\n")
    pipeline.settings["HOOKMILL_KAFKA_CONFIG"] = str(properties)
    gateway, _, sink = pipeline.start("gateway", *WORKER_STAGES)
    with pipeline.load([gateway]) as load:
        load.wait_for(500)
        rig.cluster.kill("cassandra")
        killed_at = time.monotonic()
        time.sleep(2 * MAX_POLL_SECONDS)
        wait_until(lambda: sink.metric("hookmill_stalled_partitions"), "hookmill_stalled_partitions to show the stall")
        rig.cluster.start("cassandra")
        away = time.monotonic() - killed_at
        load.wait_for(500)
    expect(set(load.answers()) == {ACCEPTED}, f"every request to be accepted, not {dict(load.answers())}")
    note = f"away for {away:.0f} s with a poll interval of {MAX_POLL_SECONDS} s; no request refused"
    return Result(note, pipeline.tally(gateway))


def store_crashes(rig: Rig) -> Result:
    """It comes back without its last writes, and nobody does anything about it."""
    pipeline, cluster = rig.on_cluster(), rig.cluster
    gateway, _, *sinks = pipeline.start("gateway", *WORKER_STAGES, "sink")
    wait_until_shared(sinks)

    def crash(meanwhile: Callable[[], None] = lambda: None) -> None:
        cluster.lose_store_since_copy()
        meanwhile()
        cluster.start("cassandra")

    def write_past_a_copy(load: Load) -> None:
        load.wait_for(300)
        cluster.copy_store()
        load.wait_for(300)

    with pipeline.load([gateway]) as load:
        write_past_a_copy(load)
        crash()
        load.wait_for(300)
    tally = pipeline.tally(gateway)
    if rig.is_short or not tally.is_exact:
        return Result("under load, with no rewind", tally)

    def kill_sinks() -> None:
        wait_until(lambda: all(sink.metric("hookmill_stalled_partitions") for sink in sinks), "the offsets to move back")
        for sink in sinks:
            sink.kill()

    for meanwhile in (lambda: None, kill_sinks):
        with pipeline.load([gateway]) as load:
            write_past_a_copy(load)
        expect(pipeline.tally(gateway).is_exact, "every crash so far to have been made up for")
        crash(meanwhile)
    pipeline.start("sink")
    tally = pipeline.tally(gateway)
    pipeline.command("audit")
    return Result("under load, at rest, and with the sinks replaced meanwhile; no rewind", tally)


def store_loses_writes(rig: Rig) -> Result:
    """The sink goes down with it, as in a power cut, and so cannot make up for the loss."""
    pipeline = rig.on_cluster()
    gateway, _, sink = pipeline.start("gateway", *WORKER_STAGES)
    # An operator would name a time safely before the crash, so some of what is processed again was never lost.
    before = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    with pipeline.load([gateway]) as load:
        load.wait_for(500)
        rig.cluster.copy_store()
        load.wait_for(800)
        sink.kill()
        rig.cluster.lose_store_since_copy()
        rig.cluster.start("cassandra")
        pipeline.start("sink")
        load.wait_for(300)
    damage = pipeline.tally(gateway)
    expect(damage.lost, "the store to have lost something")

    audit = pipeline.attempt("audit")
    named = set(re.findall(r"[\w-]+", audit.stdout + audit.stderr)) & pipeline.ledger.receipts()
    expect(
        audit.returncode == 1 and named, f"audit to fail and name receipts:\n{audit.stdout[-500:]}{audit.stderr[-500:]}"
    )
    pipeline.command("rewind", "--to", before, "--yes")
    tally = pipeline.tally(gateway)
    pipeline.command("audit")
    return Result(f"{damage.lost} were gone; audit failed, and passed after rewind", tally)
