import pytest

from tests.runtime.kit import virtual_time_loop


@pytest.fixture
def anyio_backend():
    """Tests here run on a virtual clock, so their tools and detectors must be async."""
    return "asyncio", {"loop_factory": virtual_time_loop}
