"""Runs Hookmill through faults on real servers, and counts what was lost, doubled or miscounted."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from rig.checks import Unmet
from rig.cluster import Cluster
from rig.pipeline import Pipeline, free_ports
from rig.scenario import Result, Rig
from scenarios import ALL, LONG_ONLY, Scenario

ROW = "{:<7}{:<22}{:>7}{:>6}{:>8}{:>10}{:>8}  {}"


def parse_arguments() -> argparse.Namespace:
    names = [scenario.__name__ for scenario in ALL]
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("binary", type=Path, help="the hookmill program")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"only these, of: {', '.join(names)}")
    parser.add_argument("--short", action="store_true", help="fewer rounds, and without the slowest scenarios")
    parser.add_argument("--seed", type=int, default=1, help="chooses the deliveries, victims and pauses (1)")
    parser.add_argument("--port-base", type=int, default=21000, help="uses 500 loopback ports from here (21000)")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.scenarios) - set(names):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    return arguments


def run(scenario: Scenario, rig: Rig) -> bool:
    started = time.monotonic()
    try:
        result = scenario(rig)
        has_passed = result.has_passed
    except Unmet as unmet:
        result, has_passed = Result("\n".join([str(unmet), *getattr(unmet, "__notes__", [])])), False
    except Exception:  # noqa: BLE001 - the other scenarios still have something to tell.
        result, has_passed = Result(traceback.format_exc()), False
    finally:
        rig.pipeline.close()
    tally = result.tally
    counts = (tally.acknowledged, tally.lost, tally.doubled, tally.stats_off) if tally else ("-",) * 4
    seconds = round(time.monotonic() - started)
    print(ROW.format("ok" if has_passed else "FAILED", scenario.__name__, *counts, seconds, result.note))
    return has_passed


def main() -> int:
    arguments = parse_arguments()
    named = [scenario for scenario in ALL if scenario.__name__ in arguments.scenarios]
    chosen = named or [scenario for scenario in ALL if not (arguments.short and scenario in LONG_ONLY)]
    folder = Path(tempfile.mkdtemp(prefix="hookmill-faults-"))
    # A copy, so that a build meanwhile does not change the program between restarts.
    binary = Path(shutil.copy(arguments.binary, folder / "hookmill"))
    cluster = Cluster(folder / "cluster", arguments.port_base, brokers=3)
    secure_cluster = Cluster(folder / "secure-cluster", arguments.port_base + 100, brokers=1, secure=True)
    ports = free_ports(range(arguments.port_base + 200, arguments.port_base + 500))
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    print(f"seed {arguments.seed}, logs in {folder}")
    print(ROW.format("", "scenario", "acked", "lost", "doubled", "stats off", "seconds", ""))
    passed = 0
    try:
        for scenario in chosen:
            chance = random.Random(f"{arguments.seed} {scenario.__name__}")
            pipeline = Pipeline(binary, folder / scenario.__name__, ports, chance)
            passed += run(scenario, Rig(pipeline, cluster, secure_cluster, arguments.short))
    finally:
        cluster.kill()
        secure_cluster.kill()
    failed = len(chosen) - passed
    if not failed:
        shutil.rmtree(folder)
    left_out = "" if named or len(chosen) == len(ALL) else f", {len(ALL) - len(chosen)} skipped"
    print(f"faults: {passed} passed, {failed} failed{left_out}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
