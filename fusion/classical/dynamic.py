"""Dynamic programming: the paths that gather the most evidence for the least turning.

A state is a pixel and the step that reaches it. Paths never turn back along the rows or along the
columns, so one sweep each way gives the best path through every state.
"""

import cv2
import numpy as np

from fusion.classical.drawing import draw, pixels_along
from fusion.classical.evidence import Evidence
from sensors.compiled import kernel

STEPS = np.array(
    [(1, -5), (2, -4), (3, -3), (4, -2), (5, -1), (5, 0), (5, 1), (4, 2), (3, 3), (2, 4), (1, 5)]
)
"""Rows and columns, about 15 degrees apart. A path may turn to a neighbouring step."""
TOLL = 0.33
"""What each pixel of a path costs, against the response that it gains."""
TURN = 2.5
"""What a turn costs, in the same unit."""
MEMORY = 0.92
"""The share of its gain that a path keeps over a step, or long roads would draw all paths in."""
WORTH = 0.22
"""The least gain of a road, per length of the detector."""
CLAIM = 0.4
"""The width of the corridor in which a road is the only one."""
_TRIED, _ROAD = 1, 2


def dynamic_programming(evidence: Evidence) -> np.ndarray:
    sweeps = [_Sweep(evidence, is_turned) for is_turned in (False, True)]
    best = np.maximum(*(sweep.best for sweep in sweeps))
    worth, claimed, roads = WORTH * evidence.length, np.zeros(best.shape, np.uint8), []
    starts = np.argwhere((best > 0.7 * worth) & (evidence.response > TOLL))
    for row, column in starts[np.argsort(-best[*starts.T], kind="stable")]:
        if claimed[row, column]:
            continue
        sweep = max(sweeps, key=lambda each: each.best[row, column])
        line = np.column_stack(pixels_along(sweep.path(row, column, claimed)))
        gains = np.where(claimed[*line.T] == _ROAD, 0, evidence.response[*line.T] - TOLL)
        if gains.sum() > worth:
            roads.append(line)
            vertices = line[:, ::-1].astype(np.int32)
            cv2.polylines(claimed, [vertices], False, _ROAD, round(CLAIM * evidence.length))
        else:
            claimed[*line.T] = np.maximum(claimed[*line.T], _TRIED)
    return draw(roads, evidence)


class _Sweep:
    """The best paths that go down the rows or, turned, along the columns."""

    def __init__(self, evidence: Evidence, is_turned: bool) -> None:
        self.order = -1 if is_turned else 1
        steps = STEPS[:, :: self.order]
        gains = np.stack([_gains(evidence, step) for step in steps])
        gains = np.ascontiguousarray(gains.swapaxes(1, 2) if is_turned else gains)
        self.behind, self.ahead = (_accumulate(gains, way, TURN, MEMORY) for way in (-1, 1))
        best = (self.behind + self.ahead).max(axis=0)
        self.best = best.T if is_turned else best

    def path(self, row: int, column: int, claimed: np.ndarray) -> np.ndarray:
        row, column = (row, column)[:: self.order]
        step = (self.behind[:, row, column] + self.ahead[:, row, column]).argmax()
        claimed = claimed.T if self.order < 0 else claimed
        before, after = (
            _follow(totals, claimed, row, column, step, way, TURN)
            for totals, way in ((self.behind, -1), (self.ahead, 1))
        )
        return np.array(before[::-1] + after[1:])[:, :: self.order]


def _gains(evidence: Evidence, step: np.ndarray) -> np.ndarray:
    """What is gained by this step from each pixel."""
    reach = np.abs(STEPS).max()
    weights = np.zeros((2 * reach + 1,) * 2, np.float32)
    offsets = np.rint(np.linspace(0, step, 2 * reach + 1)).astype(int)
    np.add.at(weights, tuple((offsets + reach).T), np.hypot(*step) / len(offsets))
    return cv2.filter2D(evidence.along(np.arctan2(-step[0], step[1])) - TOLL, -1, weights)


@kernel
def _accumulate(gains: np.ndarray, way: int, turn: float, memory: float) -> np.ndarray:
    """The most that a path can gain, up the rows (-1) or down (1), with each first step."""
    count, height, width = gains.shape
    totals = np.zeros_like(gains)
    for row in range(height) if way < 0 else range(height - 1, -1, -1):
        for step in range(count):
            to, shift = row + way * STEPS[step, 0], way * STEPS[step, 1]
            if not 0 <= to < height:
                continue
            left, right = max(-shift, 0), min(width - shift, width)
            gain = gains[step, to, left + shift :] if way < 0 else gains[step, row, left:]
            straight = totals[step, to, left + shift :]
            first = totals[max(step - 1, 0), to, left + shift :]
            second = totals[min(step + 1, count - 1), to, left + shift :]
            total = totals[step, row, left:right]
            for x in range(len(total)):
                onward = max(straight[x], max(first[x], second[x]) - np.float32(turn))
                total[x] = max(gain[x] + np.float32(memory) * onward, np.float32(0))
    return totals


@kernel
def _follow(
    totals: np.ndarray, claimed: np.ndarray, row: int, column: int, step: int, way: int, turn: float
) -> list[tuple[int, int]]:
    """The pixels of the best path from a state, until it gains no more or runs into a road."""
    path, on_road = [(row, column)], 0
    while totals[step, row, column] > 0 and on_road < 2:
        row, column = row + way * STEPS[step, 0], column + way * STEPS[step, 1]
        path.append((row, column))
        on_road = on_road + 1 if claimed[row, column] == _ROAD else 0
        straight, most = step, totals[step, row, column]
        for other in (max(straight - 1, 0), min(straight + 1, len(STEPS) - 1)):
            if totals[other, row, column] - turn > most:
                step, most = other, totals[other, row, column] - turn
    return path
