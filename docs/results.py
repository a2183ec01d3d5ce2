"""Write results.md from the files in results/. Run folders given as arguments are added there first."""

import json
import sys
from pathlib import Path
from typing import Any

import jinja2

HERE = Path(__file__).parent


def add(run: Path) -> None:
    """Keep a run's metrics and settings, without the long lists by target."""
    metrics = json.loads((run / "metrics.json").read_text(), object_hook=lambda x: {k: x[k] for k in x if k != "parts"})
    if metrics["sample_data"]:
        sys.exit(f"{run}: a run on the sample is no result")
    config = json.loads((run / "config.json").read_text())
    for key in "own_tasks", "fairness":  # they repeat the settings, with the absolute paths of one machine
        config.pop(key, None)
    (HERE / "results" / f"{run.name}.json").write_text(json.dumps({"config": config, "metrics": metrics}) + "\n")


def figure(node: dict[str, Any], name: str, digits: int = 3) -> str:
    low, high = node["intervals"][name]
    return f"{node[name]:.{digits}f} <sub>[{low:.{digits}f}, {high:.{digits}f}]</sub>"


def render() -> str:
    runs = {path.stem: json.loads(path.read_text()) for path in sorted((HERE / "results").glob("*.json"))}
    source = (HERE / "results.md.j2").read_text(encoding="utf-8")
    template = jinja2.Template(source, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return template.render(runs=runs, figure=figure)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        add(Path(argument))
    (HERE / "results.md").write_text(render(), encoding="utf-8")
