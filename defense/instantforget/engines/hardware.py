"""What this machine can really compute on."""

import logging
from functools import cache

import joblib
import torch

log = logging.getLogger(__name__)


def usable_cores() -> int:
    """Those that the affinity mask and the container's quota allow."""
    return int(joblib.cpu_count(only_physical_cores=True))


def use_threads(count: int | None = None) -> None:
    """By itself torch counts the node's cores, and a quota then stalls all its threads at once."""
    torch.set_num_threads(count or min(torch.get_num_threads(), usable_cores()))


@cache
def best_device() -> str:
    """`cuda` or `cpu`, for the life of the process, so that a GPU that fails later is not quietly dropped."""
    if not torch.cuda.is_available():
        return "cpu"
    try:  # It is listed even if this torch has no code for it.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        log.warning(
            "The GPU is not used, because this torch cannot run on it: %s", str(error).partition("\n")[0]
        )
        return "cpu"
    # Float32 convolutions would otherwise be no more exact than float16. The switch is the whole process's.
    torch.backends.cudnn.allow_tf32 = False
    return "cuda"
