"""Headless Chromium, which can reach the local stack alone."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => complain(e.violatedDirective))"

expect.set_options(timeout=30_000)


def chromium():
    if not shutil.which("chromium") and os.geteuid() == 0 and shutil.which("apt-get"):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for command in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            subprocess.run(["apt-get", "-qq", *command], check=True, env=environment)
    return shutil.which("chromium") or pytest.fail(
        "Put `chromium` on PATH. On Debian: apt-get install chromium"
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium(), args=FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def page(local, browser):
    """A test also fails on any script error, breach of the security policy, or request to another host."""
    context, complaints = browser.new_context(base_url=local.stack.url), []
    context.expose_function("complain", lambda directive: complaints.append(directive))
    context.add_init_script(REPORT_VIOLATIONS)
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("request", lambda r: r.url.startswith(f"{local.stack.url}/") or complaints.append(r.url))
    yield context.new_page()
    context.close()
    assert complaints == []


def sign_in(page, key):
    page.goto("/")
    page.get_by_label("Operator or viewer key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
