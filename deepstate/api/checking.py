"""Does this machine trace and train rightly, on each of its devices?"""

import logging
import os
import platform
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING

import deepstate

if TYPE_CHECKING:
    from deepstate.models.keras.trials import Outcome

log = logging.getLogger(__name__)

# Training sums its rounding over many steps.
_TOLERANCES = {"trace": 1e-4, "train": 2e-2}


@dataclass(frozen=True)
class Trial:
    """`difference` is the largest between probabilities: against Keras's own output on the CPU for
    a trace, and on a GPU also against the CPU's result. `error` is None if the trial passed."""

    task: str
    model: str
    device: str
    rows_per_second: float | None = None
    difference: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Check:
    """`ok` says that every trial passed, and that the installation has no `problems`."""

    ok: bool
    machine: dict[str, str]
    devices: list[str]
    trials: list[Trial]
    problems: list[str]


def check() -> Check:
    """Trace and train small models on each device, compare with the CPU, and time them."""
    from deepstate.models.devices import cudnn_clash, nvidia_smi, visible_gpus
    from deepstate.models.errors import gist
    from deepstate.models.keras import trials

    gpus, devices = nvidia_smi("name,memory.total,driver_version"), trials.devices()
    machine = {"DeepState": deepstate.__version__, "Python": platform.python_version()}
    machine |= {"system": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"}
    machine |= trials.describe() | {"Numba": metadata.version("numba")}
    machine |= {f"GPU {number}": gpu for number, gpu in enumerate(gpus)}
    problems = list(filter(None, [cudnn_clash()]))
    if gpus and visible_gpus() and "gpu" not in devices:
        problems.append(
            "The driver shows a GPU that Keras's backend does not find. For TensorFlow, install "
            "DeepState's `gpu` extra."
        )
    done = []
    for task, run in (("trace", trials.trace_trial), ("train", trials.train_trial)):
        for model in trials.MODELS:
            outcomes: dict[str, Outcome] = {}
            for device in devices:
                log.info("Checking: %s, %s, %s", task, model, device)
                try:
                    outcomes[device] = run(model, device)
                except Exception as error:  # noqa: BLE001 - any failure is a result to report
                    done.append(Trial(task, model, device, error=gist(error)))
                else:
                    done.append(_judged(task, model, device, outcomes))
    return Check(not (problems or any(x.error for x in done)), machine, devices, done, problems)


def _judged(task: str, model: str, device: str, outcomes: "dict[str, Outcome]") -> Trial:
    import numpy as np

    own = outcomes[device]
    others = [own.expected, *(x.values for name, x in outcomes.items() if name != device)]
    gaps = [np.abs(own.values[:, : x.shape[1]] - x).max() for x in others if x is not None]
    difference = float(np.max(gaps)) if gaps else None
    agrees = difference is None or difference <= _TOLERANCES[task]
    error = None if agrees else f"differs by more than {_TOLERANCES[task]:g}"
    return Trial(task, model, device, own.rows_per_second, difference, error)
