"""The first eight minutes on a GPU: check everything against the CPU, then time each stage.

    python benchmarks/gpu.py RESULT.json [--photos FOLDER] [--images 100000] [--only STEP ...]

FOLDER holds a few groups of JPEG files under `images`, and perhaps their `masks`. Without it, the
demo's pictures are used. Nothing is downloaded: if the default model is missing, one of its shape
with random weights is timed. `--device cpu` is a rehearsal.

Each step has a process and a time limit of its own, so none can spoil the next.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 470  # for all steps
LONGEST = 90  # for one
SHORTEST = 8  # that each later step is left
STEPS = (
    *("inputs", "kernels", "methods", "video", "search", "out_of_memory", "ceilings"),
    *("job semantic", "job fused", "job cluster", "stages semantic", "stages fused"),
    *("stages cluster", "dense", "agreement", "repeat"),
    *("host", "nvimagecodec", "sanitizer memcheck", "sanitizer racecheck"),
)


def run_step(step, scratch, seconds):
    """What the step found, or else what went wrong. A `problems` entry means that it failed."""
    command = [sys.executable, ROOT / "benchmarks/gpu_steps.py", scratch, *step.split()]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": paths}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    (found := scratch / "found.json").write_text("{}")
    began, problem = time.monotonic(), None
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        try:
            if process.wait(seconds):
                log.seek(0)
                problem = f"status {process.returncode}: {log.read()[-2000:]}"
        except subprocess.TimeoutExpired:
            problem = f"stopped after {seconds:.0f} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    result = json.loads(found.read_text())
    if problem:
        result.setdefault("problems", []).append(problem)
    return result | {"step_seconds": round(time.monotonic() - began, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--images", type=int, help="of a whole job: 100,000, or 100 on a CPU")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=sorted({s.split()[0] for s in STEPS}))
    options, deadline, results = parser.parse_args(), time.monotonic() + SECONDS, {}
    steps = [s for s in STEPS if not options.only or s.split()[0] in ["inputs", *options.only]]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.photos:
            shutil.copytree(options.photos, scratch / "photos")
        images = options.images or (100_000 if options.device == "cuda" else 100)
        plan = {"device": options.device, "images": images}
        (scratch / "plan.json").write_text(json.dumps(plan))
        for number, step in enumerate(steps, 1):
            left = deadline - time.monotonic() - SHORTEST * (len(steps) - number)
            results[step] = run_step(step, scratch, min(left, LONGEST))
            print(step, json.dumps(results[step]), flush=True)
            options.result.write_text(json.dumps(plan | results, indent=1))
    failed = [step for step, result in results.items() if result.get("problems")]
    print(f"Failed: {', '.join(failed) or 'nothing'}. The figures are in {options.result}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
