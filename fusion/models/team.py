"""Work for torch's own threads. Any others would compete with those, which spin while they wait."""

import ctypes
from collections.abc import Callable
from itertools import pairwise

import torch

_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# The entry of `#pragma omp parallel` in torch's OpenMP. That of Windows lacks it.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def in_shares(work: Callable[[int, int], None], count: int) -> None:
    """Each thread calls `work(start, stop)`, free of the GIL, on its share of `range(count)`."""
    threads = min(torch.get_num_threads(), count)
    if threads < 2 or _parallel is None:
        return work(0, count)
    shares = pairwise([count * index // threads for index in range(threads + 1)])
    errors: list[BaseException] = []

    def member(_: object) -> None:
        try:
            for share in shares:
                work(*share)
        except BaseException as error:  # ctypes would only print it, be it Ctrl-C.
            errors.append(error)

    _parallel(_Member(member), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
