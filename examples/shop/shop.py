"""A shop that takes orders and ships them later. gunicorn serves `app`; see `main` for the rest."""

import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg2  # type: ignore
from flask import Flask, request

RELEASE = int(os.environ["RELEASE"])
DATABASE = json.loads(Path(__file__).with_name("database.json").read_text())

# One for each release. The release before must still work after it, as both serve during a rollout.
MIGRATIONS = [
    """CREATE TABLE orders (id bigserial PRIMARY KEY, item text NOT NULL, shipped int NOT NULL DEFAULT 0);
       CREATE INDEX ON orders (id) WHERE shipped = 0""",
    "ALTER TABLE orders ADD quantity int NOT NULL DEFAULT 1",
]

app = Flask(__name__)


def query(sql: str, *values: object) -> list[Any]:
    """Runs one transaction, and returns its rows once it is committed."""
    with closing(psycopg2.connect(**DATABASE)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor) if cursor.description else []


@app.errorhandler(psycopg2.Error)
def unavailable(error: Exception) -> tuple[str, int]:
    app.logger.error("%s", str(error).strip())
    return "The database is not available.\n", 503


@app.get("/healthz")
def health() -> str:
    query("SELECT FROM orders LIMIT 1")
    return "ok\n"


@app.get("/")
def front_page() -> dict[str, object]:
    return {"greeting": os.environ["GREETING"], "release": RELEASE, **totals()}


@app.post("/orders")
def order() -> dict[str, object]:
    item = request.get_data(as_text=True)
    if RELEASE == 1:
        rows = query("INSERT INTO orders (item) VALUES (%s) RETURNING id", item)
    else:
        quantity = request.args.get("quantity", 1, type=int)
        rows = query("INSERT INTO orders (item, quantity) VALUES (%s, %s) RETURNING id", item, quantity)
    return {"id": rows[0][0]}


def totals() -> dict[str, int]:
    [(orders, waiting)] = query("SELECT count(*), count(*) FILTER (WHERE shipped = 0) FROM orders")
    return {"orders": orders, "waiting": waiting}


def migrate() -> None:
    query("CREATE TABLE IF NOT EXISTS migrations (release int PRIMARY KEY)")
    done = {release for (release,) in query("SELECT release FROM migrations")}
    for release, sql in enumerate(MIGRATIONS[:RELEASE], 1):
        if release not in done:
            query(f"INSERT INTO migrations VALUES (%s); {sql}", release)
            print(f"migrated to schema {release}")


def work() -> None:
    # The signal is taken between two batches.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    while not signal.sigtimedwait([signal.SIGTERM], 0.5):
        try:
            shipped = query(
                """UPDATE orders SET shipped = shipped + 1 WHERE id IN
                   (SELECT id FROM orders WHERE shipped = 0 LIMIT 1000 FOR UPDATE SKIP LOCKED) RETURNING id"""
            )
            if shipped:
                print(f"shipped {len(shipped)} orders")
        except psycopg2.Error as error:
            print(str(error).strip())


def main() -> None:
    match sys.argv[1:]:
        case ["migrate"]:
            migrate()
        case ["work"]:
            work()
        case ["totals"]:
            print(json.dumps(totals()))
        case _:
            sys.exit("usage: shop.py migrate | work | totals")


if __name__ == "__main__":
    main()
