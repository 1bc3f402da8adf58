"""Winograd's transforms between tiles of pixels `(n, y, x, channel)` and `(36, tile, channel)`.

Tiles are 4 pixels apart, and numbered by image, row and column. Outside an image all is zero.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sensors.compiled import kernel

LANES = 16
"""Channels are transformed so many at once, so their count must be a multiple of it."""
OF_INPUT, OF_OUTPUT, OF_KERNEL, TO_OUTPUT, TO_KERNEL = range(5)
"""The first three fill the spectra, and the others the pixels."""

# Interpolation at 0, 1, -1, 2, -2 and infinity.
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OUTPUT = np.array(
    [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _on_both_axes(matrix: np.ndarray) -> Callable[..., None]:
    """`target = matrix @ source @ matrix.T`, for `LANES` channels of a tile.

    Both are given as an array `(y, x, channel)` and a corner in it. This is spelled out in vector
    instructions because numba does not vectorise a loop with 72 reads and writes.
    """

    def mixed(builder: Any, vectors: Any) -> list[Any]:
        def step(total: Any, term: tuple[float, Any]) -> Any:
            scaled = builder.fmul(term[1], _VECTOR(float(term[0])), flags=["fast"])
            return builder.fadd(total, scaled, flags=["fast"])

        return [reduce(step, zip(row, vectors, strict=True), _VECTOR(0)) for row in matrix]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def places(first: int, side: int) -> Any:
            """Whether each pixel of a tile is within its array, and its address."""
            kind = signature.args[first]
            array = context.make_array(kind)(context, builder, arguments[first])
            height, width, _ = cgutils.unpack_tuple(builder, array.shape)
            top, left, channel = cgutils.unpack_tuple(builder, arguments[first + 1])
            for down, right in product(range(side), repeat=2):
                y, x = builder.add(top, top.type(down)), builder.add(left, left.type(right))
                is_inside = builder.and_(
                    builder.icmp_unsigned("<", y, height), builder.icmp_unsigned("<", x, width)
                )
                address = cgutils.get_item_pointer(context, builder, kind, array, [y, x, channel])
                yield is_inside, builder.bitcast(address, _VECTOR.as_pointer())

        outputs, inputs = matrix.shape
        zeros = cgutils.alloca_once_value(builder, _VECTOR(0))
        nowhere = cgutils.alloca_once(builder, _VECTOR)
        tile = [builder.load(builder.select(*place, zeros), align=4) for place in places(0, inputs)]
        columns = [mixed(builder, tile[column::inputs]) for column in range(inputs)]
        answers = (each for row in zip(*columns, strict=True) for each in mixed(builder, row))
        for answer, place in zip(answers, places(2, outputs), strict=True):
            builder.store(answer, builder.select(*place, nowhere), align=4)

    def typed(_: Any, source: Any, source_corner: Any, target: Any, target_corner: Any) -> Any:
        corner = types.UniTuple(types.intp, 3)
        return types.void(source, corner, target, corner), generate

    return intrinsic(typed)


_of_input, _of_output, _of_kernel = map(_on_both_axes, (_INPUT, _OUTPUT, _KERNEL))
_to_output, _to_kernel = map(_on_both_axes, (_OUTPUT.T, _KERNEL.T))


@kernel
def transform(
    way: int, pixels: np.ndarray, first: int, spectra: np.ndarray, start: int, stop: int
) -> None:
    """Between `spectra[:, start:stop]` and pixels, whose tile `first` is tile 0 of the spectra."""
    _, count, channels = spectra.shape
    rows, columns = (pixels.shape[1] + 3) // 4, (pixels.shape[2] + 3) // 4
    square = spectra.reshape(6, 6, count * channels)
    for tile in range(start, stop):
        row, column = divmod(first + tile, columns)
        image, y, x = pixels[row // rows], row % rows * 4, column * 4
        for channel in range(0, channels, LANES):
            corner, place = (y, x, channel), (0, 0, tile * channels + channel)
            if way == OF_INPUT:
                _of_input(image, (y - 1, x - 1, channel), square, place)
            elif way == OF_OUTPUT:
                _of_output(image, corner, square, place)
            elif way == OF_KERNEL:
                _of_kernel(image, corner, square, place)
            elif way == TO_OUTPUT:
                _to_output(square, place, image, corner)
            else:
                _to_kernel(square, place, image, corner)
