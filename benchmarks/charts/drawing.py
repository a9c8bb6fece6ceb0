"""Draws a figure or a series on matplotlib's axes."""

from typing import Any

from benchmarks.harness.figures import Figure, Series, rounded

INK, FAINT, RULE = "#1f2328", "#59636e", "#d1d9e0"
SUBJECT, PEER, MET, MISSED = "#0969da", "#afb8c1", "#1a7f37", "#cf222e"
LINES = (SUBJECT, "#bc4c00", "#8250df", MET, FAINT)
# An opaque background keeps a chart readable on a dark page.
STYLE: dict[Any, Any] = {
    "figure.facecolor": "white",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": FAINT,
    "ytick.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "par",
}


def height_in_rows(chart: Figure | Series) -> float:
    return len(chart.samples) + 1.3 if isinstance(chart, Figure) else 7


def draw(axes: Any, chart: Figure | Series) -> None:
    if isinstance(chart, Figure):
        _draw_bars(axes, chart)
    else:
        _draw_lines(axes, chart)


def _draw_bars(axes: Any, figure: Figure) -> None:
    """A bar to each side's median, with a whisker over its range."""
    bounds = [target.bound for target in figure.targets if target.peer is None]
    everything = [0, *bounds, *(value for samples in figure.samples.values() for value in samples)]
    for row, (side, samples) in enumerate(figure.samples.items()):
        median = figure.median(side)
        axes.barh(row, median, height=0.62, color=SUBJECT if side == figure.subject else PEER)
        if len(samples) > 1:
            axes.plot([min(samples), max(samples)], [row, row], "|-", color=INK, linewidth=0.8)
        beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(1.22, row, rounded(median), ha="right", weight="bold", **beside)
        remark, colour = _remark(figure, side)
        axes.text(1.26, row, remark, color=colour, fontsize=8, **beside)
    for bound in bounds:
        axes.axvline(bound, color=FAINT, linestyle="--", linewidth=1)
    axes.set_xlim(min(everything) * 1.03, max(everything) * 1.03 or 1)
    axes.set_ylim(len(figure.samples) - 0.5, -0.5)
    axes.set_yticks(range(len(figure.samples)), list(figure.samples))
    axes.tick_params(axis="y", length=0)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    _title(axes, figure.title, f"{figure.unit}; {figure.better} is better".removeprefix("; "))


def _remark(figure: Figure, side: str) -> tuple[str, str]:
    """The subject's ratio to this side, and the verdict. With no target, being worse is a loss."""
    ratio = None if side == figure.subject else figure.ratio(side)
    shown = "" if ratio is None else f"ratio {rounded(ratio)}"
    if verdict := figure.verdict(side):
        return f"{shown}\n{verdict}".strip(), MISSED if "MISSED" in verdict else MET
    is_worse = ratio is not None and (ratio > 1 if figure.better == "lower" else ratio < 1)
    if is_worse and not figure.targets:
        return f"{shown}, a loss", MISSED
    return shown, FAINT


def _draw_lines(axes: Any, series: Series) -> None:
    axes.set_prop_cycle(color=LINES)
    for name, points in series.lines.items():
        axes.plot(*zip(*points, strict=True), ".-" if len(points) < 20 else "-", label=name)
    # From zero, so that flat looks flat.
    values = [y for points in series.lines.values() for _, y in points]
    axes.set_ylim(min(0, *values), max(values) * 1.1 or 1)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,g}")
    axes.grid(axis="y", color=RULE, linewidth=0.5)
    axes.set_xlabel(series.x_label)
    if len(series.lines) > 1:
        axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
    _title(axes, series.title, series.unit)


def _title(axes: Any, title: str, note: str) -> None:
    corner = {"xy": (0.015, 1), "xycoords": ("figure fraction", "axes fraction")}
    drawn = axes.annotate(
        title, xytext=(0, 5), textcoords="offset points", va="bottom", weight="bold", **corner
    )
    axes.annotate(note, (1, 0), (8, 0), drawn, "offset points", va="bottom", color=FAINT, size=8)
