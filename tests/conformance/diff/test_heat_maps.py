import numpy as np
import pytest

from tosapy.conformance.diff.compared import heat_maps


def test_a_cell_counts_its_wrong_elements_and_holds_their_largest_error():
    errors = np.zeros((1, 130, 2, 3))
    errors[0, [0, 1, 129], 1, 2] = 5, 3, 4
    errors[0, 0, 1, 0], errors[0, 2, 1, 2] = 2, 99  # the last is allowed
    by_channel, by_position = heat_maps((errors > 0) & (errors < 99), errors)
    assert (by_channel.counts.tolist(), by_channel.errors.tolist()) == ([1, 0, 3], [2, 0, 5])
    assert by_position.counts[[0, -1]].tolist() == [[0, 3], [0, 1]]
    assert by_position.errors[[0, -1]].tolist() == [[0, 5], [0, 4]]


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [
        ((128, 1, 1, 8), [[3], [0], [0, 3]]),
        ((12, 1, 1, 1), [[3], [0]]),
        ((2, 5, 6, 8), [[3], [0], [1, 2]]),
        ((4, 1, 6, 8), [[3], [0, 2]]),
        ((1, 1, 8), [[2]]),
    ],
)
def test_every_axis_longer_than_one_is_drawn(shape, drawn):
    maps = heat_maps(np.ones(shape, bool), np.ones(shape))
    assert [[axis.number for axis in heat.axes] for heat in maps] == drawn
