"""A run in which little happened proves nothing."""

LEAST_A_MINUTE = {
    "requests answered": 500,
    "clean drains": 5,
    "handovers of `lease run`": 2,
    "handovers of the singleton": 0.5,
    "leaders elected": 0.5,
    "faults": 2,
}


def judge(counts: dict[str, int], minutes: float) -> list[str]:
    least = {name: max(1, int(rate * minutes)) for name, rate in LEAST_A_MINUTE.items()}
    return [
        f"too few {name}: {counts[name]}, not {n}" for name, n in least.items() if counts[name] < n
    ]
