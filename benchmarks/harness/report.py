"""Result rows as a Markdown table, and the comparison of two sets of rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from uniaug_gpu.benchmarks.harness.rows import Row, case_title
from uniaug_gpu.markdown import plain, table

OURS = "uniaug"
LEAST_CHANGE = 0.05  # runs of one binary differ by about this, whatever their own spreads say


def figure(value: float | None, spread: float | None = None) -> str:
    if value is None:
        return ""
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f}" + ("" if spread is None else f" ± {spread / 2:,.{digits}f}")


def title(row: Row) -> str:
    return case_title(row.case, row.shape, row.dtype)


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str, str], list[Row]]:
    """Rows under their suite, device and title. Of repeated rows, the last counts."""
    cases: dict[tuple[str, str, str], dict[str, Row]] = {}
    for row in rows:
        cases.setdefault((row.suite, row.device, title(row)), {})[row.rival] = row
    return {key: list(rivals.values()) for key, rivals in cases.items()}


def _line(row: Row, ours: Row | None) -> list[str]:
    if not row.median_us:
        return [row.rival, *[""] * 7, row.status]

    def over_ours(time: float | None, own: float | None) -> str:
        return figure(time / own) if time and own else ""

    return [
        row.rival,
        figure(row.median_us, row.spread_us),
        over_ours(row.median_us, ours.median_us if ours else None),
        figure(row.device_us, row.device_spread_us),
        over_ours(row.device_us, ours.device_us if ours else None),
        figure(row.shape[0] / row.median_us * 1e6),
        figure(None if row.peak_bytes is None else row.peak_bytes / 2**20),
        figure(row.first_call_s),
        row.note,
    ]


def markdown(rows: Sequence[Row]) -> str:
    header = ["Rival", "Call, µs", "Over ours", "Device, µs", "Over ours", "Samples a second"]
    header += ["Peak MiB", "First call, s", "Note"]
    parts = ["# Benchmark results\n"]
    parts.append(
        "Times are medians ± half the interquartile range. A call is timed on the host's clock. "
        "Device time is that of the same calls replayed from a CUDA graph. The first call "
        "includes set-up and any compilation.\n"
    )
    setups = {(r.command, r.device, r.commit, *map(" ".join, r.versions.items())) for r in rows}
    parts.append("".join(f"- {plain(', '.join(filter(None, s)))}\n" for s in sorted(setups)))
    for (suite, device, name), rivals in by_case(rows).items():
        ours = next((row for row in rivals if row.rival == OURS), None)
        parts.append(f"## {plain(f'{suite}: {name}, on {device}')}\n")
        parts.append(table(header, (_line(row, ours) for row in rivals)))
    return "\n".join(parts)


def _changes(old: Row, new: Row) -> Iterator[list[str]]:
    if not (old.median_us and new.median_us):
        if old.status != new.status:
            yield ["status", old.status, new.status, "", "changed"]
        return
    for clock, before, before_spread, after, after_spread in (
        ("call", old.median_us, old.spread_us, new.median_us, new.spread_us),
        ("device", old.device_us, old.device_spread_us, new.device_us, new.device_spread_us),
    ):
        if before and after:
            noise = max((before_spread or 0) + (after_spread or 0), LEAST_CHANGE * before)
            verdict = (
                "" if abs(after - before) <= noise else "SLOWER" if after > before else "faster"
            )
            times = figure(before, before_spread), figure(after, after_spread)
            yield [clock, *times, f"{after / before - 1:+.0%}", verdict]


def comparison(old: Sequence[Row], new: Sequence[Row]) -> tuple[str, int]:
    """A table of the rows that both hold, and how many times grew by more than the noise.

    The noise is the sum of the two interquartile ranges, and at least 5%.
    """
    before, after = ({(r.suite, title(r), r.rival): r for r in rows} for rows in (old, new))
    shared = [key for key in after if key in before]
    if not shared:
        raise ValueError("the two files have no case and rival in common")
    lines = [[*key, *change] for key in shared for change in _changes(before[key], after[key])]
    header = ["Suite", "Case", "Rival", "Clock", "Old, µs", "New, µs", "Change", "Beyond noise"]
    slower = sum(line[-1] == "SLOWER" for line in lines)
    text = table(header, lines) + (
        f"\n{slower} slower and {sum(line[-1] == 'faster' for line in lines)} faster. "
        f"{len(before) - len(shared)} row(s) are only in the old file, "
        f"and {len(after) - len(shared)} only in the new.\n"
    )
    if len(devices := {row.device for row in (*old, *new)}) > 1:
        text += f"The devices differ: {plain('; '.join(sorted(devices)))}.\n"
    return text, slower
