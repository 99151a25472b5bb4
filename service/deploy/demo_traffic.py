"""Traffic for the dashboard, from the folder that `instantforget demo` wrote.

`uploads` is attacked from time to time, `canary` is trusted and so measures the FPR, and `partner` is only
monitored.
"""

import itertools
import random
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from instantforget_cli.options import DEFAULT_STATE_FOLDER, DEFAULT_URL, State, Url, admin_client
from instantforget_client import ClientError

STREAMS = ("uploads", "canary", "uploads", "partner")
# Shares of a cycle. The calm between attacks outlasts the alerts' window, so that they are seen to clear.
ATTACK_BEGINS, ATTACK_ENDS = 0.1, 0.3
ATTACK_SHARE = 0.3


def main(
    folder: Path,
    url: Url = DEFAULT_URL,
    state: State = DEFAULT_STATE_FOLDER,
    seconds: Annotated[float, Option(min=0, help="When to stop.")] = 3600,
    cycle: Annotated[float, Option(min=0.1, help="Seconds from one attack to the next.")] = 600,
    rate: Annotated[float, Option(min=0.1, help="Requests a second, at most.")] = 20,
) -> None:
    clean, triggered = (sorted(folder.glob(f"{kind}/*/*.png")) for kind in ("clean", "triggered"))
    if not (clean and triggered):
        raise typer.BadParameter(f"{folder} lacks the images; make it with 'instantforget demo --out'")
    chance = random.Random(0)
    with admin_client(url, state) as client:
        client.set_stream("canary", trusted=True)
        client.set_stream("partner", "monitor")
        started, was_attacking = time.monotonic(), False
        for stream in itertools.cycle(STREAMS):
            if (elapsed := time.monotonic() - started) >= seconds:
                break
            attacking = ATTACK_BEGINS <= elapsed / cycle % 1 < ATTACK_ENDS
            if attacking != was_attacking:
                print("The attack begins." if attacking else "The attack ends.", flush=True)
            was_attacking = attacking
            is_triggered = attacking and stream == "uploads" and chance.random() < ATTACK_SHARE
            try:
                client.predict(chance.choice(triggered if is_triggered else clean), stream=stream)
            except ClientError as error:  # the server may be restarting
                print(error, flush=True)
                time.sleep(1)
            time.sleep(max(0, started + elapsed + 1 / rate - time.monotonic()))


if __name__ == "__main__":
    typer.run(main)
