import pytest
from testbed import fabric


@pytest.fixture
def libfabric():
    fabric.require_libfabric()
