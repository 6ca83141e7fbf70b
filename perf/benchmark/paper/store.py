"""A benchmark's folder. Each piece is written whole or not at all, so a run can be resumed."""

from dataclasses import dataclass
from pathlib import Path

from deepstate._files import read_json, write_json
from deepstate.errors import InputError
from perf.benchmark.paper.subjects import Subject

FORMAT = 1


@dataclass(frozen=True)
class Store:
    """`sets` candidate sets and `seeds` retraining runs make a subject's results complete."""

    root: Path
    sets: int
    seeds: int

    def claim(self) -> None:
        """Mark the folder as a benchmark's, unless it holds something else."""
        marker = self.root / "benchmark.json"
        if marker.is_file():
            if read_json(marker)["format"] != FORMAT:
                raise InputError(
                    f"{self.root} was written by another version of DeepState. "
                    "Name a new folder with --out."
                )
        elif self.root.exists() and (not self.root.is_dir() or any(self.root.iterdir())):
            raise InputError(f"{self.root} holds other files. Name a new folder with --out.")
        write_json(marker, {"format": FORMAT})

    def corpus(self, subject: Subject) -> Path:
        return self.root / "cache" / f"{subject.data}.npz"

    def weights(self, subject: Subject) -> Path:
        return self.root / "cache" / f"{subject.name}.npz"

    def facts(self, subject: Subject) -> Path:
        return self.root / "results" / subject.name / "subject.csv"

    def detection(self, subject: Subject) -> Path:
        return self.root / "results" / subject.name / f"detection-{self.sets}-sets.csv"

    def guidance(self, subject: Subject) -> list[Path]:
        folder = self.root / "results" / subject.name
        return [folder / f"retraining-seed-{seed}.csv" for seed in range(self.seeds)]
