"""The demo's data: labeled rows, a pool that has shifted, and the pool's withheld labels."""

from pathlib import Path

import numpy as np

from deepstate._files import write_text
from deepstate.augment.options import AugmentOptions, ImageOptions
from deepstate.augment.variants import augment
from deepstate.datasets.public import load_public
from deepstate.datasets.rows import Rows, concat
from deepstate.errors import InputError
from deepstate.stages.job import Job
from deepstate.workspace.layout import SAMPLE, TRUTH, Base

_SHIFT = AugmentOptions(image=ImageOptions(shift=0.17, rotation=22, scaling=0.2, shear=15))


def make_sample(job: Job[Base]) -> None:
    """Half of the training rows keep their labels. The rest is the pool, half of it shifted."""
    options, folder = job.settings.demo, job.root / SAMPLE
    if options is None:
        raise InputError("params.yaml has no `demo` section, so there is no sample to make.")
    public = load_public(options.dataset, Path(options.data_dir) if options.data_dir else None)
    labeled, pool = np.array_split(job.rng().permutation(len(public.train)), 2)
    plain, shifted = (public.train.take(part) for part in np.array_split(pool, 2))
    shifted = augment(shifted, _SHIFT, seed=job.seed + 1).assign(id=shifted.table["id"])
    unlabeled = concat([plain, shifted])
    _save(public.train.take(labeled), folder / "labeled", ["id", "label"])
    _save(public.test, folder / "test", ["id", "label"])
    _save(unlabeled, folder / "pool", ["id"])
    write_text(job.root / TRUTH, unlabeled.table[["id", "label"]].to_csv(index=False))


def _save(rows: Rows, stem: Path, columns: list[str]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if rows.values is None:
        write_text(stem.with_suffix(".csv"), rows.table[[*columns, "text"]].to_csv(index=False))
    else:
        arrays = {f"{name}s": rows.table[name].to_numpy(dtype=str) for name in columns}
        np.savez(stem.with_suffix(".npz"), allow_pickle=False, images=rows.values, **arrays)
