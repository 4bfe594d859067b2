"""The command line, and the folder that a run leaves behind if it fails."""

import argparse
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from . import sandbox
from .run import soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak")
    parser.add_argument("binary", type=Path, help="a release build of usher")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    args = parser.parse_args()
    if not 1 <= args.minutes <= 24 * 60:
        parser.error("--minutes must be from 1 to 1440")
    if not args.binary.is_file() or not os.access(args.binary, os.X_OK):
        parser.error(f"{args.binary} is not a program")
    if os.geteuid() != 0:
        parser.error("run it as root: it makes namespaces")

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    folder = Path(tempfile.mkdtemp(prefix="usher-soak-"))
    # Agents execute it again on SIGHUP, and a build may have replaced the original by then.
    shutil.copy(args.binary, folder / "usher")
    print(f"soak: {args.minutes:g} minutes, seed {args.seed}, in {folder}", flush=True)
    status = sandbox.run(lambda: soak(folder, args.minutes, args.seed))
    if status == 0:
        shutil.rmtree(folder)
    else:
        print(f"soak: the logs are kept in {folder}", file=sys.stderr)
    return status


sys.exit(main())
