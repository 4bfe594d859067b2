"""What the soak did and when, to read beside the daemons' logs."""

import threading
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path


class Diary:
    def __init__(self, path: Path) -> None:
        self.file = path.open("a", buffering=1)
        self.lock = threading.Lock()
        self.counts: Counter[tuple[str, str]] = Counter()

    def note(self, text: str) -> None:
        with self.lock:
            self.file.write(f"{datetime.now(timezone.utc):%T.%f} {text}\n")

    def count(self, topic: str, kind: str) -> None:
        with self.lock:
            self.counts[topic, kind] += 1

    def tally(self, topic: str) -> Counter[str]:
        return Counter({kind: n for (about, kind), n in self.counts.items() if about == topic})
