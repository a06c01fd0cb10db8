"""The CQL server fails."""

import re
import time

from rig.checks import expect, wait_until
from rig.load import ACCEPTED
from rig.pipeline import WORKER_STAGES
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


def store_loses_writes(rig: Rig) -> Result:
    pipeline = rig.on_cluster()
    gateway, *_ = pipeline.start("gateway", *WORKER_STAGES)
    # An operator would name a time safely before the crash, so some of what is processed again was never lost.
    before = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    with pipeline.load([gateway]) as load:
        load.wait_for(500)
        rig.cluster.copy_store()
        load.wait_for(800)
        rig.cluster.restart_store_from_copy()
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
