"""A comparison as text, Markdown, LaTeX or CSV. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import choose, printable
from tkgrl.evaluation.metrics import HEADINGS, METRICS
from tkgrl.evaluation.protocol import STATIC_HISTORY
from tkgrl.evaluation.report import protocol_lines

Format = Literal["table", "markdown", "latex", "csv"]

_LATEX = {char: rf"\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, these two would be read as part of it.
    "*": "{*}",
    "±": r"$\pm$",
}


class _Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]


def comparison_text(comparison: dict[str, Any], format: Format = "table") -> str:
    """Figures are percentages, except in CSV, which has fractions and one figure a cell."""
    choose("format", format, get_args(Format))
    if format == "csv":
        return _csv(comparison)
    render, escape = {
        "table": (_plain, printable),
        "markdown": (_markdown, _for_markdown),
        "latex": (_latex, _for_latex),
    }[format]
    tables = (
        render(_Table(list(map(escape, head)), [list(map(escape, row)) for row in rows]))
        for head, rows in _tables(comparison)
    )
    return "\n\n".join([*tables, "\n".join(map(escape, [*notes(comparison), *_sources(comparison)]))])


def _sources(comparison: dict[str, Any]) -> list[str]:
    """Which runs each label covers."""
    return [
        f"Runs of {row.get('label', row['model'])}: {', '.join(row['runs'])}."
        for row in comparison["rows"]
        if row["runs"]
    ]


def notes(comparison: dict[str, Any]) -> list[str]:
    """What must stand beside the figures."""
    bootstrap = comparison["bootstrap"]
    lot = "fact" if comparison["protocol"]["history"] == STATIC_HISTORY else "time step"
    return [
        f"Split: {comparison['split']}, {comparison['queries']:,} queries. Mean ± deviation over seeds.",
        f"Lead in MRR, with its {bootstrap['level']:.0%} interval from a paired bootstrap over "
        f"{bootstrap['steps']:,} {lot}(s).",
        *(f"{line}." for line in protocol_lines(comparison["protocol"])),
        *(f"Caution: {caution}" for caution in comparison.get("cautions", ())),
        *(
            f"The file of {row['model']} does not state its protocol, which is assumed to be this one."
            for row in comparison["rows"]
            if row.get("protocol_assumed")
        ),
    ]


def _tables(comparison: dict[str, Any]) -> Iterator[_Table]:
    against, rows = comparison["bootstrap"]["against"], comparison["rows"]

    def figure(row: dict[str, Any], name: str) -> str:
        spread = row["spread"][name]
        return f"{100 * row[name]:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}")

    def lead(figures: dict[str, Any] | None) -> str:
        bounds = " to ".join(f"{100 * bound:+.2f}" for bound in (figures or {}).get("interval") or [])
        return "" if figures is None else f"{100 * figures['mrr']:+.2f}" + (f" ({bounds})" if bounds else "")

    yield _Table(
        ["Model", "Seeds", "MRR", "Hits@1", "Hits@3", "Hits@10", f"Lead over {against}"],
        [
            [
                row.get("label", row["model"]),
                str(row["seeds"]),
                *(figure(row, name) for name in METRICS),
                lead(row["leads"].get(against)),
            ]
            for row in rows
        ],
    )
    models = {row["model"]: row.get("label", row["model"]) for row in rows}
    for by, parts in comparison["breakdowns"].items():
        yield _Table(
            [HEADINGS[by], "Queries", *(f"MRR of {label}" for label in models.values())],
            [
                [
                    part["part"],
                    f"{part['queries']:,}",
                    *(f"{100 * part['mrr'][model]:.2f}" for model in models),
                ]
                for part in parts
            ],
        )


def _plain(table: _Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(table.head, *table.rows, strict=True))
    lines = (
        [name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in (table.head, *table.rows)
    )
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def _markdown(table: _Table) -> str:
    rule = ["---", *["---:"] * (len(table.head) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (table.head, rule, *table.rows))


def _latex(table: _Table) -> str:
    head, *rows = (" & ".join(cells) + r" \\" for cells in (table.head, *table.rows))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.head) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _for_latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def _csv(comparison: dict[str, Any]) -> str:
    against = comparison["bootstrap"]["against"]
    protocol = {"split": comparison["split"]} | comparison["protocol"]
    if "relations" in protocol:
        protocol["relations"] = ", ".join(protocol["relations"])
    records = []
    for row in comparison["rows"]:
        lead = row["leads"].get(against, {})
        named = {"model": row["model"], "seeds": row["seeds"]}
        low, high = lead.get("interval") or (None, None)
        records.append(
            named
            | {"by": "all", "part": "all", "queries": comparison["queries"]}
            | {name: row[name] for name in METRICS}
            | {f"{name}_spread": spread for name, spread in row["spread"].items()}
            | {"against": against, "lead": lead.get("mrr"), "lead_low": low, "lead_high": high}
        )
        for by, parts in comparison["breakdowns"].items():
            records += [named | part | {"by": by, "mrr": part["mrr"][row["model"]]} for part in parts]
    labels = {
        row["model"]: {"label": row.get("label", row["model"]), "runs": ", ".join(row["runs"])}
        for row in comparison["rows"]
    }
    writer = csv.DictWriter(
        file := io.StringIO(), [*records[0], *protocol, "label", "runs"], lineterminator="\n"
    )
    writer.writeheader()
    for record in records:
        writer.writerow(
            {key: as_text(cell) for key, cell in (record | protocol | labels[record["model"]]).items()}
        )
    return file.getvalue().rstrip("\n")
