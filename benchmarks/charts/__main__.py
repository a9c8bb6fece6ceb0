"""Draws each figure and series of a report as NAME-KEY.svg, and all of them as NAME.svg."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure

from benchmarks.charts.drawing import STYLE, draw, height_in_rows
from benchmarks.harness.figures import Figure, Series
from benchmarks.harness.report import Report

# In inches. Rows and columns are fixed, so that the bars of all charts line up.
WIDTH, ROW, TITLE = 8.5, 0.32, 0.34
LEFT, BARS = 0.22, 0.42


def save(charts: Sequence[Figure | Series], path: Path) -> None:
    heights = [height_in_rows(chart) * ROW for chart in charts]
    total = top = sum(heights)
    page = matplotlib.figure.Figure(figsize=(WIDTH, total))
    for chart, height in zip(charts, heights, strict=True):
        top -= height
        is_bars = isinstance(chart, Figure)
        below = 0.08 if is_bars else 0.45
        left, width = (LEFT, BARS) if is_bars else (0.08, 0.68)
        box = (left, (top + below) / total, width, (height - below - TITLE) / total)
        draw(page.add_axes(box), chart)
    # Without the date and matplotlib's address, the same report always gives the same bytes.
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type")) if path.suffix == ".svg" else None
    page.savefig(path, metadata=blank)
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make charts ARGS=", description=__doc__)
    parser.add_argument("reports", nargs="*", type=Path, help="JSON that a benchmark saved")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--format", choices=["svg", "png"], default="svg")
    parser.add_argument("--keys", metavar="KEY,KEY", help="draw only these figures and series")
    options = parser.parse_args()
    if not options.reports:
        parser.error("there is no report to draw. Run a benchmark first, such as `make bench`")
    matplotlib.rcParams.update(STYLE)
    options.out.mkdir(parents=True, exist_ok=True)
    for path in options.reports:
        try:
            report = Report.load(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} is not a benchmark's report: {error!r}")
        charts: list[Figure | Series] = [figure for figure in report.figures if figure.samples]
        charts += [series for series in report.series if series.lines]
        if options.keys:
            charts = [chart for chart in charts if chart.key in options.keys.split(",")]
            if not charts:
                parser.error(f"{path} has none of the keys {options.keys}. Its JSON lists them")
        for chart in charts:
            save([chart], options.out / f"{report.name}-{chart.key}.{options.format}")
        if charts:
            save(charts, options.out / f"{report.name}.{options.format}")


if __name__ == "__main__":
    main()
