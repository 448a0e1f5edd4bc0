"""What one call to a simulated service costs, in-process and over HTTP on loopback."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from scaling.runs.record import Config
from scaling.services.base import Service
from scaling.services.open import open_service
from scaling.services.remote import open_url

SIZES = (100, 1000)


@contextmanager
def server(*options: str) -> Iterator[str]:
    """The URL of a `scaling serve` in another process."""
    words = [sys.executable, "-m", "scaling", "serve", "--port", "0", *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def small_runs(service: Service, count: int) -> list[Config]:
    space = service.terms.space
    config = replace(space.build(1e6, 1e14), max_seconds=20.0 if space.unit == "seconds" else None)
    return [replace(config, learning_rate=1e-4 * (1 + step / count)) for step in range(count)]


def milliseconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) * 1000 / repeats


def measure(service: Service, count: int) -> str:
    configs = iter(small_runs(service, count))
    submit = milliseconds(lambda: service.submit(next(configs)), count)
    used, history = milliseconds(service.used, 200), milliseconds(service.history, 5)
    return f"{count} | {submit:.3f} | {used:.3f} | {history:.3f}"


def main() -> None:
    print("| World | Through | Runs | submit (ms) | used (ms) | history (ms) |")
    print("|---|---|---|---|---|---|")
    for world in "service", "queue":
        for count in SIZES:
            print(f"| {world} | in-process | {measure(open_service(f'sim:{world}'), count)} |")
        with server("--world", world) as url:
            for count in SIZES:
                print(f"| {world} | HTTP | {measure(open_url(url, f'key-{count}'), count)} |")


if __name__ == "__main__":
    main()
