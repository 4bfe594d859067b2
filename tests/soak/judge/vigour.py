"""A run in which little happened proves nothing."""

LEAST_A_MINUTE = {
    **{f"answers through {kind}": 200 for kind in ("haproxy", "http", "tcp", "xds")},
    "clean drains": 5,
    "handovers of `lease run`": 2,
    "handovers of the singleton": 0.5,
    "restarts of pinned members": 0.5,
    "reloads of an instance": 1,
    "canaries promoted": 0.4,
    "releases withdrawn": 0.2,
    "proxies replaced": 0.4,
    "leaders elected": 0.5,
    "faults": 2,
}


def judge(counts: dict[str, int], minutes: float) -> list[str]:
    least = {name: max(1, int(rate * minutes)) for name, rate in LEAST_A_MINUTE.items()}
    return [
        f"too few {name}: {counts[name]}, not {n}" for name, n in least.items() if counts[name] < n
    ]
