"""Strikes a running shop with faults, then checks the six promises. Prints one line of JSON.

Beside the orders, misbehaving agents pay through an outside bank, whose books are checked too.
The seed fixes the cases and the sequence of faults, but not how processes interleave.
Exit status: 0 if the promises held, 1 if not.
"""

import argparse
import json
import shutil
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
import uvloop

from bench.campaign.mutations import MUTATIONS, run_without
from bench.campaign.run import campaign


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.campaign", description=__doc__)
    add = parser.add_argument
    add("--database", choices=["postgres", "sqlite"], default="postgres")
    add("--cluster", action="store_true", help="three Redis primaries with replicas")
    add("--orders", type=int, default=4000, help="at least")
    add("--cases", type=int, default=1000, help="of misbehaving agents")
    add("--faults", type=int, default=25)
    add("--overlap", type=int, default=8, help="how many faults may last at once")
    add("--kills", action="store_true", help="only kills, under agents that repeat themselves")
    add("--seed", type=int, default=1)
    add("--lease", type=float, default=2, help="in seconds; a busy machine needs more")
    add("--kinds", nargs="+", help="only these kinds of fault")
    add("--logs", type=Path, help="a folder to copy the processes' logs into")
    mutation = argparse.ArgumentParser(add_help=False)
    for each in (parser, mutation):
        each.add_argument("--without", choices=MUTATIONS, help="a safeguard to take out of a copy")
    options, started = parser.parse_args(), time.monotonic()
    if options.without:
        others = mutation.parse_known_args()[1]
        return run_without(options.without, "bench.campaign", others).returncode

    def say(line):
        print(f"{time.monotonic() - started:6.1f} {line}", file=sys.stderr)

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # which cleans up
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with TemporaryDirectory(prefix="phaseboard-campaign-", dir="/tmp") as name:
        folder = Path(name)
        try:
            result = uvloop.run(campaign(folder, options, say))
        finally:
            for log in folder.glob("*/log") if options.logs else ():
                options.logs.mkdir(parents=True, exist_ok=True)
                shutil.copy(log, options.logs / f"{log.parent.name}.log")
    about = {"database": options.database, "cluster": options.cluster, "seed": options.seed}
    print(json.dumps(about | result))
    return 0 if result["passed"] else 1


sys.exit(main())
