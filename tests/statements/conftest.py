import pytest

from statements.kit import grid


@pytest.fixture(params=["tensors", "tiles"])
def at_height(request):
    """Leaves statements as they are, or puts them in a grid of one workgroup."""
    return (lambda *body: body) if request.param == "tensors" else (lambda *body: (grid(*body),))


@pytest.fixture(params=["{}", "grid point in 0:1 {{ {} }}"], ids=["tensors", "tiles"])
def placed(request):
    """The same for the text of statements."""
    return request.param.format
