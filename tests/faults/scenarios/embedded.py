"""`hookmill serve` on its own disk."""

import contextlib
import errno
import resource
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rig.checks import expect
from rig.load import ACCEPTED
from rig.pipeline import Pipeline
from rig.process import Process
from rig.scenario import Result, Rig


def serve(pipeline: Pipeline, disk: Path) -> Process:
    pipeline.settings = {"HOOKMILL_DATA_DIR": str(disk / "data")}
    pipeline.make_app()
    return pipeline.start("serve")[0]


def embedded_kill(rig: Rig) -> Result:
    pipeline, kills = rig.pipeline, rig.pick(short=4, long=12)
    server = serve(pipeline, pipeline.folder)
    with pipeline.load([server]) as load:
        for _ in range(kills):
            load.wait_for(100)
            pipeline.pause(0, 0.5)
            server.kill()
            server.launch()
        load.wait_for(100)
    return Result(f"killed {kills} times", pipeline.tally(server))


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[bool]:
    """Mounts a tmpfs on the folder if this user may, and says whether it did."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", str(folder)]
    is_mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(disk: Path) -> Iterator[None]:
    ballast = disk / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    yield
    ballast.unlink()


@contextlib.contextmanager
def file_size_limited(server: Process) -> Iterator[None]:
    usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1 << 16, usual[1]))
    yield
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)


def embedded_full_disk(rig: Rig) -> Result:
    pipeline = rig.pipeline
    disk = pipeline.folder / "disk"
    with small_disk(disk) as is_mounted:
        server = serve(pipeline, disk)
        with pipeline.load([server]) as load:
            load.wait_for(200)
            with filled(disk) if is_mounted else file_size_limited(server):
                load.wait_for(300, "503")
            load.wait_for(300)
        expect(set(load.answers()) == {ACCEPTED, "503"}, f"only 201 and 503, not {dict(load.answers())}")
        # What it acknowledged must be on the disk, not only in its memory.
        server.kill()
        server.launch()
        server.wait_until_ready()
        way = "a full tmpfs" if is_mounted else "a file size limit"
        return Result(f"503 under {way}, and 201 again without a restart", pipeline.tally(server))
