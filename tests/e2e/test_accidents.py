import pytest

from perf.accidents import ACCIDENTS


@pytest.mark.slow
@pytest.mark.parametrize("accident", ACCIDENTS)
def test_it_loses_no_label(released, accident):
    accident(released("text-open"))
