"""Every public function and class says what each of its parameters means."""

import pytest

from scripts.write_reference import MODULES, described, parameters, public

PUBLIC = {name: item for prefix in MODULES for name, item in public(prefix).items()}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_describes_exactly_the_parameters(name):
    item = PUBLIC[name]
    assert item.__doc__
    assert {key for key, text in described(item).items() if text} == {one.name for one in parameters(item)}
