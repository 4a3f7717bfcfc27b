"""Findings as text for a terminal."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby

from terminaltables import AsciiTable

from toolbox.data.checks.findings import PERCENTILES, Findings
from toolbox.logs import printable

_SHOWN = 10  # problems of each kind
_BAR = 20


def summary(findings: Findings) -> str:
    problems = "\n".join(map(_one_line, _problems(findings)))
    if not findings.splits:
        return problems
    heading = f"{findings.path}: {findings.task} labels in the {findings.format} format"
    parts = [_one_line(heading), _counts(findings)]
    if findings.sizes:
        rows = [[name.replace("_", " "), *(f"{v:g}" for v in each.values())] for name, each in findings.sizes.items()]
        parts.append(_table([["", *PERCENTILES], *rows]).table)
    return "\n\n".join([*parts, problems])


def _counts(findings: Findings) -> str:
    """A column for each split, and bars that show the balance of the classes in the first that trains."""
    splits = findings.splits
    drawn = min(splits, key=lambda name: ("train" not in name.lower(), len(name)))
    most = max([1, *splits[drawn]["per_class"].values()])
    rows: list[list[object]] = [["", *splits, f"balance in {drawn}"]]
    rows += [[key, *(counts[key] for counts in splits.values()), ""] for key in ("images", "objects")]
    for name in dict.fromkeys(name for counts in splits.values() for name in counts.get("fields", ())):
        rows.append([f"with {name}", *(counts.get("fields", {}).get(name, 0) for counts in splits.values()), ""])
    for name in findings.classes:
        bar = "#" * -(-_BAR * splits[drawn]["per_class"][name] // most)
        shown = name if name.strip() else repr(name)
        rows.append([f"  {shown}", *(counts["per_class"][name] for counts in splits.values()), bar])
    table = _table(rows)
    table.justify_columns[len(splits) + 1] = "left"
    return table.table


def _table(rows: Sequence[Sequence[object]]) -> AsciiTable:
    table = AsciiTable([[_one_line(cell) for cell in row] for row in rows])
    table.justify_columns = dict.fromkeys(range(1, len(rows[0])), "right")
    return table


def _problems(findings: Findings) -> Iterator[str]:
    problems = findings.problems
    for (level, kind), group in groupby(problems, lambda problem: (problem.level, problem.kind)):
        alike = list(group)
        for problem in alike[:_SHOWN]:
            inside = problem.file.removeprefix(f"{findings.path}{os.sep}")
            yield f"{level}: {inside}: {problem.message}".replace("\n ", "")
        if len(alike) > _SHOWN:
            yield f"{level}: and {len(alike) - _SHOWN} more of this kind ({kind.replace('_', ' ')}). --json lists all."
    errors = sum(problem.level == "error" for problem in problems)
    yield f"{errors} error(s) and {len(problems) - errors} warning(s)." if problems else "No problems found."


def _one_line(value: object) -> str:
    return printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")
