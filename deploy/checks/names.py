"""Fails if a deployment file names a metric, variable or flag that the binary does not have."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
METRIC = re.compile(r"\bhookmill_[a-z][a-z_]*")
VARIABLE = re.compile(r"\bHOOKMILL_[A-Z][A-Z_]*")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# Other programs have flags too: Hookmill's are those after its name, and those that stand alone in backticks.
HOOKMILL_WORDS = re.compile(r"(?<![\w/-])(?<!-t )(?<!--package )hookmill [^`|\n]*|`--[^`]*`")
HISTOGRAM_PART = re.compile(r"_(bucket|sum|count)$")
SCRIPT_VARIABLES = ("HOOKMILL_CLUSTER_", "HOOKMILL_BINARY")


def help_texts(*command: str) -> Iterator[str]:
    """The help of a command and of every command under it."""
    text = subprocess.run([*command, "--help"], check=True, capture_output=True, text=True).stdout
    yield text
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listing, re.MULTILINE):
        if name != "help":
            yield from help_texts(*command, name)


def deployment_files() -> list[Path]:
    paths = [*ROOT.glob("deploy/**/*"), *ROOT.glob(".github/**/*"), ROOT / "docs/deploying.md"]
    return sorted(path for path in paths if path.is_file() and not path.is_relative_to(Path(__file__).resolve().parent))


def names_in(text: str) -> set[str]:
    variables = {name for name in VARIABLE.findall(text) if not name.startswith(SCRIPT_VARIABLES)}
    metrics = {HISTOGRAM_PART.sub("", name) for name in METRIC.findall(text)}
    flags = {flag for words in HOOKMILL_WORDS.findall(text) for flag in FLAG.findall(words)}
    return variables | metrics | flags


def main(binary: str) -> int:
    manual = "\n".join(help_texts(binary))
    metrics = METRIC.findall((ROOT / "docs/metrics.md").read_text())
    known = {*VARIABLE.findall(manual), *FLAG.findall(manual), *(HISTOGRAM_PART.sub("", name) for name in metrics)}
    unknown = [(path, name) for path in deployment_files() for name in sorted(names_in(path.read_text()) - known)]
    for path, name in unknown:
        print(f"{path.relative_to(ROOT)} names {name}, which Hookmill does not have")
    return 1 if unknown else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
