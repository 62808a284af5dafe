import pytest

from statements.kit import grid


@pytest.fixture(params=["tensors", "tiles"])
def at_height(request):
    """Leaves statements as they are, or puts them in a grid of one workgroup."""
    return (lambda *body: body) if request.param == "tensors" else (lambda *body: (grid(*body),))
