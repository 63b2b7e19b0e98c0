import pytest

from tests.training.conftest import data, side  # noqa: F401


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"
