"""A run's figures: a Markdown table to read, and JSON to keep and to draw."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from benchmarks.harness.figures import Figure, Series, Target, rounded

RESULTS = Path(__file__).parents[2] / "dist/benchmarks"


@dataclass
class Report:
    """`conditions` holds the hardware, the versions and whatever else the figures depend on."""

    name: str
    conditions: dict[str, str]
    figures: list[Figure] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)

    def table(self) -> str:
        rows = ["| Figure | Side | Median | Range | Samples | Ratio | Target |", "|---" * 7 + "|"]
        for figure in self.figures:
            for side, samples in figure.samples.items():
                first = side == figure.subject
                ratio = None if first else figure.ratio(side)
                cells = (
                    figure.title if first else "",
                    side,
                    f"{rounded(figure.median(side))} {figure.unit}".strip(),
                    f"{rounded(min(samples))} to {rounded(max(samples))}" if samples[1:] else "",
                    str(len(samples)),
                    "" if ratio is None else rounded(ratio),
                    figure.verdict(side),
                )
                rows.append(f"| {' | '.join(cells)} |")
        return "\n".join(rows)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        figures = [
            Figure(**figure | {"targets": [Target(**target) for target in figure["targets"]]})
            for figure in saved["figures"]
        ]
        series = [Series(**each) for each in saved["series"]]
        return cls(saved["name"], saved["conditions"], figures, series)

    def finish(self, path: Path | None = None) -> int:
        """Prints and saves the report. Returns the exit status: 1 if a target was missed."""
        path = path or RESULTS / f"{self.name}.json"
        self.save(path)
        conditions = "\n".join(f"- {name}: {value}" for name, value in self.conditions.items())
        print(f"{conditions}\n\n{self.table()}\n\nSaved as {path}")
        return int(any(figure.missed for figure in self.figures))
