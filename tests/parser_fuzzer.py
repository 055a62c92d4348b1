"""Feeds damaged inputs to the parsers. Each must be accepted or refused in words, within a cap on time and memory.

python tests/parser_fuzzer.py --count 100000 rules flat
python tests/parser_fuzzer.py --first 4711 --count 1 --job-every 1 rules    # repeats one input
"""

import argparse
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click

from graphlathe.errors import GraphlatheError
from parsers.subjects import SUBJECTS

MOST_SECONDS, MOST_BYTES = 2, 256 << 20
"""The processor time for one input, and by how much all of them may raise the peak of the process's memory."""


class OverTheCap(BaseException):
    """No `except Exception` of a parser can swallow it."""


def _stop(*_):
    raise OverTheCap(f"more than {MOST_SECONDS} s")


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _outcome(subject, given, folder, runs_a_job):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        parsed = subject.parse(given, folder)
        if runs_a_job and subject.use:
            subject.use(given, parsed)
    except (GraphlatheError, click.UsageError):
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "accepted and run in a job" if runs_a_job and subject.use else "accepted"


def fuzz(name, seeds, job_every):
    """Prints the count of each outcome, and returns the first failure at each place in the code."""
    subject, outcomes, failures = SUBJECTS[name], Counter(), {}
    allowed, slowest = _peak_bytes() + MOST_BYTES, 0
    for seed in seeds:
        given = subject.make(Random(seed))
        with TemporaryDirectory() if subject.needs_a_folder else nullcontext("") as folder:
            start = time.process_time()
            try:
                outcomes[_outcome(subject, given, Path(folder), seed % job_every == 0)] += 1
                if (peak := _peak_bytes()) > allowed:
                    allowed = peak
                    raise OverTheCap(f"a peak of {peak:,} bytes")
            except (Exception, OverTheCap) as error:
                outcomes["failed"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                ours = [frame for frame in frames if "graphlathe" in frame.filename][-2:] or frames[-1:]
                place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in ours)
                failures.setdefault((place, type(error)), f"{name}, seed {seed}, {place}: {error!r:.200}")
            slowest = max(slowest, time.process_time() - start)
    print(f"{name}: {dict(outcomes)}, slowest {slowest:.2f} s, peak {_peak_bytes() >> 20} MiB", flush=True)
    return list(failures.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parsers", nargs="*", help=f"By default all: {', '.join(SUBJECTS)}.")
    parser.add_argument("--first", type=int, default=0, help="The first seed.")
    parser.add_argument("--count", type=int, default=1000, help="The inputs for each parser.")
    parser.add_argument("--job-every", type=int, default=50, help="Every such input, if accepted, goes through a job.")
    given = parser.parse_args()
    signal.signal(signal.SIGPROF, _stop)
    warnings.simplefilter("ignore")  # numpy evaluates the damaged header of an .npy file as Python
    has_failed = False
    for name in given.parsers or SUBJECTS:
        for failure in fuzz(name, range(given.first, given.first + given.count), given.job_every):
            has_failed = True
            print(f"  {failure}", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
