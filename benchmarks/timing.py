"""Time jobs against each other, and print each figure beside its target."""

import time

SECONDS, FEWEST_ROUNDS = 3, 3


def race(*jobs, calls=1):
    """Each job's best warm time. They take turns, so that a busy spell of the machine slows all alike."""
    for job in jobs:
        job()
    times, end = [], time.perf_counter() + SECONDS
    while len(times) < FEWEST_ROUNDS or time.perf_counter() < end:
        times.append([elapsed(job, calls) for job in jobs])
    return [min(column) for column in zip(*times, strict=True)]


def elapsed(job, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        job()
    return (time.perf_counter() - start) / calls


def spell(seconds):
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def verdict(value, at_least=None, at_most=None):
    if at_least is not None:
        return f"at least {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    return "" if at_most is None else f"at most {at_most:g}: {'met' if value <= at_most else 'MISSED'}"


def line(name, *cells):
    print(f"{name:<58}", *(f"{cell:>11}" for cell in cells[:-1]), "", cells[-1], flush=True)
