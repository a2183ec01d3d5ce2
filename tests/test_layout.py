"""The rules of CONTRIBUTING.md on imports. Each is also shown to catch a tree that breaks it."""

import ast
import functools
import graphlib
import re
import sys

import pytest
from support import ROOT

LEVELS = {"train": 3, "tasks": 2, "bench": 1}  # the rest of minbert is 0
SOURCES = {
    re.sub(r"^(minbert\.)?", "minbert.", ".".join(path.relative_to(ROOT).with_suffix("").parts)): path.read_text(
        "utf-8"
    )
    for folder in ("minbert", "losses", "optim", "bench", "tasks")
    for path in [*(ROOT / folder).rglob("*.py"), ROOT / "train.py"]
}


@functools.cache
def nodes_of(text):
    return list(ast.walk(ast.parse(text)))


def imports(module, sources):
    """Each (module, name) that a file imports anywhere in its text, with relative imports resolved."""
    for node in nodes_of(sources[module]):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = ".".join(filter(None, [*(module.split(".")[: -node.level] if node.level else ()), node.module]))
            for alias in node.names:
                whole = f"{start}.{alias.name}"
                yield (whole, "") if {whole, f"{whole}.__init__"} & sources.keys() else (start, alias.name)


@functools.cache
def private_members(text):
    """Those that a file reads and does not define. A NamedTuple's own are public despite their underscore."""
    nodes = nodes_of(text)
    defined = {x.name for x in nodes if isinstance(x, ast.FunctionDef)} | {"_replace", "_asdict", "_dynamo", "_exit"}
    defined |= {"_saved_self", "_saved_approximate"}  # autograd's documented names for what a node keeps
    defined |= {x.attr for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)}
    used = {x.attr for x in nodes if isinstance(x, ast.Attribute) and not ast.unparse(x).startswith("torch.")}
    return {name for name in used - defined if re.match("_[^_]", name)}


def faults(sources):
    found, graph = [], {}
    for module in sources:
        folder, timing = module.split(".")[1], module.startswith("minbert.bench.speed")
        found += (f"{module} uses the private {name}" for name in private_members(sources[module]))
        for target, name in imports(module, sources):
            top, *rest = target.split(".")
            if (
                folder in ("losses", "optim")
                and top not in {"torch", *sys.stdlib_module_names}
                and rest[:1] != [folder]
            ):
                found.append(f"{module} imports more than torch")
            if not timing and (top == "transformers" or target.startswith("minbert.bench.speed")):
                found.append(f"{module} imports the speed benchmark or its peer")
            if top != "minbert":
                continue
            graph.setdefault(module, set()).add(target if target in sources else f"{target}.__init__")
            if rest and not timing and LEVELS.get(rest[0], 0) > LEVELS.get(folder, 0):
                found.append(f"{module} imports upwards")
            if any(re.match("_[^_]", part) for part in (*rest, name)):
                found.append(f"{module} imports the private {name or target}")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append(f"a cycle: {error.args[1]}")
    return found


def test_the_source_keeps_the_rules():
    assert faults(SOURCES) == [] and "minbert.tasks.debiasing.polarize.balanced" in SOURCES


@pytest.mark.parametrize(
    ("module", "line", "fault"),
    [
        ("io.text", "from minbert.tasks.cli import option", "imports upwards"),
        ("bench.stats.figure", "from ...tasks import audit", "imports upwards"),
        ("config", "def f():\n import minbert.model", "a cycle"),
        ("io.errors", "from . import say", "a cycle"),
        ("losses.smart", "import numpy", "more than torch"),
        ("optim.adamw", "from ..io import say", "more than torch"),
        ("tasks.training.run", "import transformers", "or its peer"),
        ("tasks.audit", "from minbert.packing import _place", "imports the private _place"),
        ("tasks.audit", "model._batches([])", "uses the private _batches"),
    ],
)
def test_a_broken_rule_is_caught(module, line, fault):
    broken = SOURCES | {f"minbert.{module}": f"{SOURCES[f'minbert.{module}']}\n{line}"}
    assert any(fault in found for found in faults(broken))
