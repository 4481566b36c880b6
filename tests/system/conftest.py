import pytest

from tests.system.browser import browser, page  # noqa: F401 (fixtures)
from tests.system.n8n import RealN8n
from tests.system.site import open_site


@pytest.fixture(scope="module")
def opened_site(request, tmp_path_factory):
    """A module's own n8n, of the kind in its `N8N`, with the settings in its `N8N_ENV`."""
    kind, env = getattr(request.module, "N8N", RealN8n), getattr(request.module, "N8N_ENV", {})
    with open_site(tmp_path_factory.mktemp("n8n"), kind, **env) as site:
        yield site


@pytest.fixture
def site(opened_site):
    with opened_site.watched():
        yield opened_site
