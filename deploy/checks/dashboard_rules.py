"""Prints a Grafana dashboard's queries as Prometheus recording rules, so that promtool can parse them."""

import json
import sys
from pathlib import Path


def main(dashboard: Path) -> None:
    panels = json.loads(dashboard.read_text())["panels"]
    rules = [
        {"record": f"panel_{panel['id']}_{target['refId']}", "expr": target["expr"].replace("$__rate_interval", "5m")}
        for panel in panels
        for target in panel.get("targets", [])
    ]
    print(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
