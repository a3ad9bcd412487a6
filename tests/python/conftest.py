import os
import signal
from collections import Counter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell ignores interrupts for what it starts in the background, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402

pytest.register_assert_rewrite("support")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `thinned(n)`, all cases but every nth are slow."""
    seen = Counter()
    for item in items:
        if marker := item.get_closest_marker("thinned"):
            if seen[item.originalname] % marker.args[0] != 0:
                item.add_marker(pytest.mark.slow)
            seen[item.originalname] += 1


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)
