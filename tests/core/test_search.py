"""The budget search under a limit on time."""

from types import SimpleNamespace

import pytest

from graphlathe.compress.search import cheapest_levels


@pytest.mark.parametrize(("needed", "is_late", "found"), [(5, False, 5), (5, True, 32), (40, True, 48)])
def test_a_search_that_is_short_of_time_settles_for_its_first_right_result(needed, is_late, found):
    steps = [(index, 1) for index in range(64)]
    scheme = SimpleNamespace(headroom=1, ranks_refinements=True, refinements=lambda: steps, converts_anything=bool)
    assert len(cheapest_levels(scheme, lambda levels: 2 * (len(levels) < needed), lambda: is_late)) == found
