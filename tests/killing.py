"""Processes that die by SIGKILL at a chosen call."""

import itertools
import os
import pkgutil
import signal
import sys

import fusion.mapping
import fusion.predict
import fusion.stack
from fusion.cli import main
from fusion.inference import predictor

TILE, MARGIN = 96, 16


def die_at(place, call):
    """`place` is like `module:Class.method`, and `call` counts from 1."""
    owner, _, name = place.rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    real = getattr(owner, name)

    def dying(*arguments, **keywords):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **keywords)

    setattr(owner, name, dying)


def doomed_command(arguments, place, call, temporary):
    import dask

    dask.config.set({"temporary-directory": str(temporary), "num_workers": 1})
    predictor.TILE, predictor.MARGIN = TILE, MARGIN
    sys.argv = ["geofuse", *map(str, arguments)]
    die_at(place, call)
    main()


assert fusion  # Imported once, by the process that the doomed ones are forked from.
