"""Builds report.md, and the CSV files and figures beside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from matplotlib.figure import Figure

from uniaug_gpu.experiments.data import tables
from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.reports.claims import Check, Claim
from uniaug_gpu.experiments.reports.figures import as_png
from uniaug_gpu.markdown import Marked, plain, table

_MOST_CHECKS_SHOWN = 6


def span(value: float, low: float, high: float, digits: int = 1) -> str:
    """Such as "+1.2 (-0.3 to +2.7)"."""
    first, *ends = (f"{number:+,.{digits}f}".replace("inf", "∞") for number in (value, low, high))
    bounds = "no bounds" if (low, high) == (-math.inf, math.inf) else " to ".join(ends)
    return f"{first if math.isfinite(value) else 'undefined'} ({bounds})"


def _evidence(claim: Claim) -> str:
    def shown(check: Check) -> str:
        assert check.found is not None
        interval = check.found.interval(claim.confidence)
        seeds = f" on {check.seeds} seed{'s' * (check.seeds > 1)}" if check.seeds else ""
        return f"{check.label}: {span(check.found.value, *interval, claim.digits)}{seeds}"

    if not claim.checks:
        return claim.otherwise
    done = [check for check in claim.checks if check.found is not None]
    deciding = sorted(done, key=lambda check: check.verdict(claim.confidence) != claim.verdict)
    kept = [check for check in done if check in deciding[:_MOST_CHECKS_SHOWN]]
    parts = [f"{claim.measured}. {'; '.join(map(shown, kept))}."] if kept else []
    if len(done) > len(kept):
        parts.append(f"claims.csv has {len(done) - len(kept)} more.")
    if waiting := len(claim.checks) - len(done):
        parts.append(f"{waiting} of {len(claim.checks)} comparisons lack their runs.")
    return " ".join(parts)


def check_own_report(out: Path, mark: str) -> None:
    """Refuse a folder whose report.md is not of the kind that has the file `mark` beside it."""
    if out.is_file():
        raise NotADirectoryError(f"{out} is a file, and a report needs a folder")
    if (out / "report.md").exists() and not (out / mark).exists():
        raise ValueError(f"{out} has another report.md: move that, or choose another folder")


class Page:
    """Text is escaped unless it is `Marked`."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._blocks: list[str] = []
        self._records: dict[str, list[Mapping[str, object]]] = {}
        self._files: dict[str, bytes] = {}

    def heading(self, level: int, text: str) -> None:
        self._blocks.append(f"{'#' * level} {plain(text)}")

    def text(self, text: str) -> None:
        self._blocks.append(plain(text))

    def table(self, header: Sequence[object], lines: Iterable[Sequence[object]]) -> None:
        self._blocks.append(table(header, lines).rstrip())

    def figure(self, name: str, figure: Figure | None, caption: str) -> None:
        """None stands for a figure whose runs have not finished."""
        if figure is None:
            self.text(f"The figure {name} is not drawn: its runs have not finished.")
            return
        self._files[f"figures/{name}.png"] = as_png(figure)
        self.picture(name, caption)

    def picture(self, name: str, caption: str) -> None:
        """Show figures/NAME.png."""
        self._blocks += [f"![{plain(name)}]({quote(f'figures/{name}.png')})", plain(caption)]

    def record(self, file: str, **fields: object) -> None:
        """Add a line to FILE.csv."""
        self._records.setdefault(file, []).append(fields)

    def claims(self, claims: Sequence[Claim], **scope: object) -> None:
        lines = [(c.number, c.text, Marked(f"**{c.verdict}**"), _evidence(c)) for c in claims]
        self.table(("", "Claim", "At this scale", "Evidence"), lines)
        for claim in claims:
            for check in claim.checks or [Check("", None, math.nan, math.nan)]:
                found = check.found
                low, high = found.interval(claim.confidence) if found else (None, None)
                self.record(
                    "claims",
                    **scope,
                    **{"claim": claim.number, "verdict": claim.verdict, "measured": claim.measured},
                    **{"case": check.label, "value": found and found.value, "low": low},
                    **{"high": high, "confidence": claim.confidence},
                    **{"claimed_least": check.least, "claimed_most": check.most},
                    **{"slack": check.slack, "seeds": check.seeds},
                )

    def save(self) -> Path:
        for name, records in self._records.items():
            header = list(records[0])
            if not (self.out / "report.md").exists():  # an earlier report's may lack a column
                tables.check_replaceable(self.out / f"{name}.csv", header)
            rows = ([record.get(column) for column in header] for record in records)
            self._files[f"{name}.csv"] = tables.line(header) + b"".join(map(tables.line, rows))
        self._files["report.md"] = ("\n\n".join(self._blocks) + "\n").encode(
            errors="backslashreplace"
        )
        for name, content in self._files.items():
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.out / name) as file:
                file.write(content)
        return self.out / "report.md"
