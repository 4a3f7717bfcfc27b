import pytest


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """Keeps unpacked images out of the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLBOX_CACHE", str(folder))
        yield folder
