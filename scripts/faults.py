"""Kill runs, fill their disk and cut their files short: `python -m scripts.faults`.

Each harmed run is resumed to its end, and must then equal one that was left alone. Exits with 1 if any
does not. The full disk is a small file system of this process's own, which needs Linux's `unshare`.
"""

import argparse
import csv
import errno
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

NETWORK = "network.encoder_sizes=32 network.memory_sizes=32 network.head_sizes=32 eval.episodes=16"
RUNS = {"ppo": "total_steps=200_000", "c51": "total_steps=100_000 c51.buffer_size=20_000"}
SAVING = "checkpoint.seconds=0.1"  # so that many faults fall in a save
KINDS = ("kills", "disk", "cuts")


class Run:
    def __init__(self, agent: str, folder: Path) -> None:
        self.agent, self.folder = agent, folder

    def start(self, saving: str = SAVING) -> subprocess.Popen[str]:
        words = f"agent={self.agent} {RUNS[self.agent]} {NETWORK} {saving} resume=true".split()
        command = [sys.executable, "-u", "-m", "jaxrl_masked.train", *words, f"out={self.folder}"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def training(self) -> subprocess.Popen[str]:
        """Start it, check where it resumes, and wait for its first line of progress."""
        wanted, process, said = self.latest(), self.start(), ""
        for line in process.stdout:
            said += line
            if "steps/s" in line or "Trained for" in line:
                break
        expect(resumed_at(said) == wanted, f"it should have resumed from step {wanted}", said)
        return process

    def latest(self) -> int:
        names = [path.name for path in self.folder.glob("checkpoints/*")]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def finish(self) -> tuple[int, str]:
        process = self.start("checkpoint.seconds=60")
        said = process.communicate()[0]
        return process.returncode, said

    def result(self) -> object:
        """The weights, bit for bit, and the rows of metrics without their times."""
        from safetensors.numpy import load_file

        rows = csv.DictReader((self.folder / "metrics.csv").read_text().splitlines())
        weights = {name: x.tobytes() for name, x in load_file(self.folder / "policy.safetensors").items()}
        return weights, [{name: x for name, x in row.items() if "second" not in name} for row in rows]

    def ends_as(self, unharmed: "Run") -> str:
        code, said = self.finish()
        expect(code == 0 and self.result() == unharmed.result(), "it should equal the unharmed run", said)
        shutil.rmtree(self.folder)
        return said


def resumed_at(said: str) -> int | None:
    found = re.search(r"resume from step ([\d,]+)", said)
    return found and int(found[1].replace(",", ""))


def expect(holds: object, what: str, said: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}. It said:\n{said}")


def kill(run: Run, unharmed: Run, count: int, rng: random.Random, seen: Counter[str]) -> None:
    """One kill in five comes during start-up."""
    while count:
        early = rng.random() < 0.2
        with run.start() if early else run.training() as process:
            time.sleep(rng.uniform(0, 4 if early else 1.5))
            process.kill()
        saving = any(run.folder.glob("checkpoints/.partial"))
        when = "in start-up" if early else "in a save" if saving else "in training"
        expect(process.returncode in (0, -signal.SIGKILL), "it should run until it is killed", "")
        if process.returncode:  # otherwise it had ended
            seen[f"SIGKILL {when}"] += 1
            count -= 1
        if (run.folder / "summary.json").exists():
            run.ends_as(unharmed)
    run.ends_as(unharmed)


def fill(run: Run, unharmed: Run, count: int, rng: random.Random, seen: Counter[str]) -> None:
    ballast = run.folder.parent / "ballast"
    for _ in range(count):
        with run.training() as process:
            time.sleep(rng.uniform(0, 1))
            with ballast.open("wb", buffering=0) as file:
                while process.poll() is None:
                    try:
                        file.write(bytes(2**16))
                    except OSError as error:
                        expect(error.errno == errno.ENOSPC, "the disk should fill", str(error))
                        time.sleep(0.01)
            said = process.stdout.read()
        ballast.unlink()
        plain = "Cannot write in" in said and "No space left" in said and "Traceback" not in said
        expect(process.returncode == 2 and plain, "it should name the full disk", said)
        seen["full disk: named, and resumed from the last checkpoint"] += 1
    run.ends_as(unharmed)


def cut(run: Run, unharmed: Run, count: int, rng: random.Random, seen: Counter[str]) -> None:
    """`count` files of a stopped run, each alone and at a random length; and then all its checkpoints."""
    stopped = Run(run.agent, run.folder.with_name(f"stopped-{run.agent}"))
    with stopped.training() as process:
        time.sleep(2)
        process.terminate()
        said = process.communicate()[0]
    expect(process.returncode == 143, "SIGTERM should save and exit", said)
    latest = stopped.latest()
    paths = [*stopped.folder.glob("[!.]*"), *stopped.folder.glob(f"checkpoints/{latest}/**/*")]
    files = sorted(path.relative_to(stopped.folder) for path in paths if path.is_file())
    for name in rng.sample(files, min(count, len(files))):
        shutil.copytree(stopped.folder, run.folder)
        os.truncate(run.folder / name, rng.randrange((run.folder / name).stat().st_size))
        said = run.ends_as(unharmed)
        named = f"{latest} is damaged" in said
        expect((resumed_at(said) < latest) == named and "Traceback" not in said, f"cut {name}", said)
        outcome = "named, and resumed from the checkpoint before" if named else "not needed, or written again"
        seen[f"cut file: {outcome}"] += 1
    for index in stopped.folder.glob("checkpoints/[0-9]*/checkpoint.json"):
        os.truncate(index, rng.randrange(index.stat().st_size))
    code, said = stopped.finish()
    expect(code == 2 and "No other is left" in said, "it should name the damaged checkpoints", said)
    seen["every checkpoint cut: refused, with each one named"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if "disk" in arguments.only and not arguments.unshared:
        again = [sys.executable, "-m", "scripts.faults", *sys.argv[1:], "--unshared"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *again])

    rng, seen = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        home, small = Path(name), Path(name, "small")
        for agent in RUNS:
            code, said = (unharmed := Run(agent, home / agent)).finish()
            expect(code == 0, "an unharmed run should end", said)
            if "kills" in arguments.only:
                kill(Run(agent, home / "run"), unharmed, 25, rng, seen)
            if "cuts" in arguments.only:
                cut(Run(agent, home / "run"), unharmed, 8, rng, seen)
            if "disk" in arguments.only:
                small.mkdir(exist_ok=True)
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", small], check=True)
                try:
                    fill(Run(agent, small / "run"), unharmed, 4, rng, seen)
                finally:
                    subprocess.run(["umount", small], check=True)
    print("\n".join(f"| {outcome} | {count} |" for outcome, count in sorted(seen.items())))


if __name__ == "__main__":
    main()
