import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest  # noqa: E402

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
