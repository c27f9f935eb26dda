import pytest

from fsldist.common.notices import notices_to
from fsldist.heads.nearest import choice


@pytest.fixture
def notices(monkeypatch):
    """What the user is told of parts that fail. Triton's faults end with the test."""
    monkeypatch.setattr(choice, "_triton_faults", [])
    choice._prove_triton.cache_clear()
    with notices_to((told := []).append):
        yield told
