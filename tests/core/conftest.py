import pytest

from tests.copying import write_data


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data")
