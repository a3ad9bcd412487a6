"""Opens a page in headless Chromium, with no network."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = (
    "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --no-pings --no-proxy-server"
)
HELPERS = """
const all = (query) => [...document.querySelectorAll(query)];
const texts = (query) => all(query).map((node) => node.textContent);
const answer = (value) => document.body.replaceChildren(
  Object.assign(document.createElement("output"), { textContent: JSON.stringify([errors, value]) }));
"""


def chromium(page, *options):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    Path("opened.html").write_text(page)
    flags = [*OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        CHROMIUM,
        *flags,
        f"--user-data-dir={Path('profile').resolve()}",
        *options,
        Path("opened.html").resolve().as_uri(),
    ]
    # Its sandbox does not bear the library that hides VNNI.
    environment = os.environ | {"LD_PRELOAD": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=120).stdout


def evaluate(page, script):
    """What the body of a function returns once the page is drawn, which must raise no error."""
    listener = "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>"
    guarded = f"() => {{ try {{ {script} }} catch (error) {{ errors.push(String(error)); }} }}"
    probe = f"<script>{HELPERS} answer(({guarded})());</script>"
    dom = chromium(page.replace("<main>", listener + "<main>", 1).replace("</body>", probe + "</body>"), "--dump-dom")
    errors, value = json.loads(html.unescape(re.search("<output>(.*)</output>", dom, re.DOTALL)[1]))
    assert errors == []
    return value
