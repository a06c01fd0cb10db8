"""Proof that the suite can fail: each does from outside what a faulty Hookmill would do, and must be caught."""

from rig.checks import expect
from rig.ledger import Tally
from rig.pipeline import WORKER_STAGES
from rig.scenario import Result, Rig

SOUND, SPOILT = 50, 20


def control_early_commit(rig: Rig) -> Result:
    """A converter that commits before it writes, and then dies, leaves its offsets past unprocessed records."""
    pipeline = rig.on_cluster()
    (gateway,) = pipeline.start("gateway")
    pipeline.send(gateway, SPOILT)
    rig.cluster.tool(
        "consumer.group.ConsumerGroupCommand",
        *("--group", pipeline.name_of("converter"), "--topic", pipeline.name_of("deliveries")),
        *("--reset-offsets", "--to-latest", "--execute"),
    )
    pipeline.start(*WORKER_STAGES)
    pipeline.send(gateway, SOUND)
    tally = pipeline.tally(gateway)
    expect(tally == Tally(SOUND + SPOILT, lost=SPOILT, doubled=0, stats_off=SPOILT), f"{SPOILT} lost, not {tally}")
    return Result(f"offsets moved past {SPOILT} deliveries: caught", tally, is_control=True)


def control_no_dedup(rig: Rig) -> Result:
    """A body with no id, sent twice under one entry, is stored as a pipeline with no de-duplication stores a copy."""
    pipeline = rig.on_cluster()
    gateway, *_ = pipeline.start("gateway", *WORKER_STAGES)
    copied = pipeline.send(gateway, SOUND)[:SPOILT]
    pipeline.send_entries(gateway, copied)
    for entry in copied:
        entry.receipts.pop()
    tally = pipeline.tally(gateway)
    expect(tally == Tally(SOUND + SPOILT, lost=0, doubled=SPOILT, stats_off=SPOILT), f"{SPOILT} doubled, not {tally}")
    return Result(f"{SPOILT} deliveries stored twice: caught", tally, is_control=True)
