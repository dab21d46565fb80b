"""Rows, the report, the comparison and the command."""

import dataclasses
import re
import time

import pytest
import torch
from PIL import Image

from support.process import ROOT, python
from uniaug_gpu.benchmarks.harness import report
from uniaug_gpu.benchmarks.harness.rows import Row, append_row, read_rows
from uniaug_gpu.benchmarks.harness.timing import Case, Rival, Unavailable, measure
from uniaug_gpu.cli import main

ROW = Row("augment", "case", "uniaug", [4, 3, 8, 8], "uint8", median_us=100.0, spread_us=4.0)


def failing(error):
    def prepare():
        raise error

    return prepare


def test_rivals_take_turns_and_those_that_cannot_run_say_why():
    order = []

    def noting(name):
        return lambda: lambda _: order.append(name) or time.sleep(0.001) or torch.empty(1000)

    rivals = [Rival("a", noting("a")), Rival("gone", failing(Unavailable("not installed")))]
    rivals += [Rival("big", failing(torch.OutOfMemoryError())), Rival("b", noting("b"))]
    rows = measure(
        Case("s", "c", [1], torch.uint8, rivals), torch.device("cpu"), rounds=3, seconds=0
    )
    assert [row.status for row in rows] == [
        "ok",
        "unavailable: not installed",
        "out of memory",
        "ok",
    ]
    assert order[-6:] == list("ababab")
    assert (rows[0].peak_bytes, rows[1].median_us) == (4000, None)
    assert "out of memory" in report.markdown(rows)


def test_a_rival_that_disagrees_is_not_timed():
    case = Case("s", "c", [1], torch.uint8, [Rival("a", failing(AssertionError("differs")))])
    with pytest.raises(AssertionError, match="differs"):
        measure(case, torch.device("cpu"), rounds=1, seconds=0)


def test_a_version_1_row_opens_however_it_was_saved(tmp_path):
    line = (
        '{"suite": "augment", "case": "case", "rival": "uniaug", "shape": [4, 3, 8, 8], '
        '"dtype": "uint8", "median_us": 100.0, "spread_us": 4.0, "version": 1}\r\n\r\n'
    )
    for encoding in ("utf-8", "utf-8-sig"):
        (tmp_path / "rows.jsonl").write_bytes((2 * line).encode(encoding))
        assert read_rows(tmp_path / "rows.jsonl") == [ROW, ROW]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"version": 2}', "newer uniaug_gpu"),
        ('{"suite": "au', "not a benchmark row"),
        ("3", "row"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    append_row(tmp_path / "rows.jsonl", ROW)
    with (tmp_path / "rows.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(ValueError, match=f"line 2: .*{message}"):
        read_rows(tmp_path / "rows.jsonl")


def test_every_committed_row_opens():
    files = list((ROOT / "benchmarks" / "results").glob("*.jsonl"))
    assert files
    for rows in map(read_rows, files):
        assert all(row.device and row.commit and row.versions and row.command for row in rows)


def test_text_stays_text_in_a_table():
    assert report.table(["a"], [["x|y *z* <b>\nshear_x"]]).endswith(
        r"| x\|y \*z\* \<b\> shear_x |" + "\n"
    )


@pytest.mark.parametrize(
    ("median", "spread", "verdict"),
    [(104.0, 0.0, ""), (115.0, 20.0, ""), (115.0, 4.0, "SLOWER"), (80.0, 4.0, "faster")],
)
def test_only_changes_beyond_the_noise_are_flagged(tmp_path, capsys, median, spread, verdict):
    append_row(tmp_path / "old", ROW)
    append_row(tmp_path / "new", dataclasses.replace(ROW, median_us=median, spread_us=spread))
    status = main(["bench", "--compare", str(tmp_path / "old"), str(tmp_path / "new")])
    assert status == (verdict == "SLOWER")
    assert capsys.readouterr().out.splitlines()[2].split("|")[-2].strip() == verdict


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_the_command_writes_rows_a_table_and_a_plot(tmp_path):
    append_row(tmp_path / "rows.jsonl", ROW)
    assert main(["bench", "augment", "--quick", "--only", "CIFAR", "--out", str(tmp_path)]) == 0
    earlier, *rows = read_rows(tmp_path / "rows.jsonl")
    assert earlier == ROW
    timed = {row.rival for row in rows if row.median_us and row.first_call_s}
    assert timed >= {"uniaug", "copy", "Pillow, 2 workers", "torchvision, per image"}
    assert "CIFAR pipeline, 256x3x32x32 uint8" in (tmp_path / "report.md").read_text("utf-8")
    assert Image.open(tmp_path / "augment-call.png").width > 500


def test_the_static_report(tmp_path):
    pytest.importorskip("triton")
    python("-m", "uniaug_gpu", "bench", "--static", "--quick", "--out", tmp_path)
    text = (tmp_path / "static.md").read_text()
    for arch in (75, 80, 90):
        assert f"| CIFAR pipeline | sm_{arch} | 2 of 2 | one_program |" in text
    assert 1 <= float(text.split("|")[-2]) <= 1.1
    t4, h100 = re.findall(r"CIFAR pipeline \| 2 \| ([\d.]+) \|.*?\|.*?\| ([\d.]+) \|", text)
    assert all(10 < float(each) < 60 and 1 <= float(over) < 3 for each, over in (t4, h100))
