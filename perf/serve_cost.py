"""What an export's serve.py costs in a new process: its memory, and its time to the first answer.

    python perf/serve_cost.py WORKSPACE

The workspace holds text. Its current model is exported in its own format and as ONNX.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import deepstate

SERVER = """
import json, sys, time
sys.path.insert(0, sys.argv[1])

def peak():  # getrusage would count the memory of the process that started this one.
    return next(int(x.split()[1]) / 1024 for x in open("/proc/self/status") if "VmHWM" in x)

from serve import predict
predict(["play some jazz"])
first = time.process_time(), peak()
predict(["what will the weather be like in the mountains tomorrow"] * 10_000)
print(json.dumps([*first, peak()]))
"""


def main(path: str) -> None:
    print("| Format | CPU seconds to the first answer | MB then | MB after 10,000 rows |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for format, repeats in (("onnx", 5), (None, 1)):
            folder = deepstate.Workspace(path).export(Path(scratch, str(format)), format=format)
            command = [sys.executable, "-I", "-c", SERVER, folder]
            runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
            seconds, first, later = map(statistics.median, zip(*runs, strict=True))
            print(f"| {format or 'own'} | {seconds:.2f} | {first:.0f} | {later:.0f} |")


if __name__ == "__main__":
    main(sys.argv[1])
