"""Image augmentation against Keras's ImageDataGenerator, and the speed of the other operators.

Run: python perf/augment_speed.py
"""

import os
import platform
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.augment.options import PAPER, AugmentOptions
from deepstate.augment.variants import augment
from deepstate.datasets.content import make_rows

REPEATS = 3
IMAGES = {(28, 28, 1): 4_000, (32, 32, 3): 1_500, (224, 224, 3): 40}


def best_seconds(*jobs: Callable[[], object]) -> list[float]:
    """The least processor time of each job, over runs that alternate between them."""
    times = np.empty((REPEATS, len(jobs)))
    for repeat in range(REPEATS):
        for number, job in enumerate(jobs):
            start = time.process_time()
            job()
            times[repeat, number] = time.process_time() - start
    return list(times.min(axis=0))


def with_keras(images: NDArray[Any]) -> None:
    """The same operators at the same strengths as the preset."""
    from keras.src.legacy.preprocessing.image import ImageDataGenerator

    paper = PAPER["mnist"].image
    generator = ImageDataGenerator(
        rotation_range=paper.rotation,
        width_shift_range=paper.shift,
        height_shift_range=paper.shift,
        zoom_range=paper.scaling,
        brightness_range=(1 - paper.brightness, 1 + paper.brightness),
        fill_mode="constant",
    )
    batches = generator.flow(images, batch_size=500, shuffle=False, seed=0)
    for _ in range(len(batches)):
        next(batches)


def main() -> None:
    random = np.random.default_rng(0)
    print("| Images | ImageDataGenerator, rows/s | DeepState, rows/s | Ratio |\n|---|--:|--:|--:|")
    for shape, count in IMAGES.items():
        images = random.integers(0, 256, (count, *shape), dtype=np.uint8)
        ours = partial(augment, make_rows("image", images), PAPER["mnist"], seed=0)
        keras, deepstate = best_seconds(partial(with_keras, images), ours)
        cells = (f"{count / keras:,.0f}", f"{count / deepstate:,.0f}", f"{keras / deepstate:.1f}")
        print("|", " x ".join(map(str, shape)), "|", " | ".join(cells), "|")

    words = ["please", "play", "the", "weather", "book", "table", "for", "tomorrow", "my", "list"]
    texts = [" ".join(random.choice(words, 10)) for _ in range(10_000)]
    series = random.normal(size=(10_000, 128, 3)).astype(np.float32)
    print("\n| Default operators on | Rows/s |\n|---|--:|")
    for name, rows in (
        ("Texts of 10 words", make_rows("text", texts)),
        ("Series of 128 x 3", make_rows("series", series)),
    ):
        (seconds,) = best_seconds(partial(augment, rows, AugmentOptions(), seed=0))
        print(f"| {name} | {len(rows) / seconds:,.0f} |")
    print(
        f"\nOne core of {os.cpu_count()}, {platform.machine()}, Python {platform.python_version()}."
    )


if __name__ == "__main__":
    main()
