"""Gives PostgreSQL its data before it starts: a copy during a move, or else a new database once."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

SETTINGS = json.loads(Path(__file__).with_name("provision.json").read_text())
STATE = Path(os.environ["USHER_STATE_DIR"])
DATA, DRAFT = STATE / "data", STATE / "draft"


def run(program: str, *args: str | Path, feed: str = "") -> None:
    subprocess.run([Path(SETTINGS["bin"], program), *args], input=feed, text=True, check=True)


def create() -> None:
    password = STATE / "password"
    password.write_text(os.environ["PGPASSWORD"])
    try:
        run("initdb", "--username=shop", "--auth=scram-sha-256", "-E", "UTF8", "--pwfile", password, DRAFT)
    finally:
        password.unlink()
    run("postgres", "--single", "-D", DRAFT, "postgres", feed="CREATE DATABASE shop")


def copy(address: str) -> None:
    source = f"postgresql://shop@{address}/postgres"
    # A transaction that began before the server turned read-only could still write.
    fence = """
        DO $$ BEGIN
            ASSERT current_setting('transaction_read_only')::bool,
                'the old server still takes writes: apply moving_from before the move';
            PERFORM pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = 'shop';
        END $$"""
    run("psql", "--no-psqlrc", "--command", fence, source)
    run("pg_basebackup", "--checkpoint=fast", "--dbname", source, "--pgdata", DRAFT)


def main() -> None:
    source = SETTINGS["moving_from"]
    arriving = source and source.rpartition(":")[0].strip("[]") != os.environ["USHER_ADDRESS"]
    if DATA.exists() and not arriving:
        return
    shutil.rmtree(DRAFT, ignore_errors=True)
    if arriving:
        copy(source)
    else:
        create()
    if DATA.exists():
        DATA.rename(STATE / f"data.before-{time.time():.0f}")
    DRAFT.rename(DATA)


if __name__ == "__main__":
    main()
