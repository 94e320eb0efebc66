import functools

import pytest

from tests.export.support import KINDS


@pytest.fixture(scope="session")
def model_of():
    """The model of a kind, built once. Tests must not change it."""
    return functools.cache(lambda kind: KINDS[kind]())
