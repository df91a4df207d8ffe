import shutil
import tarfile

import pytest
from material import SHARED


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for archive in SHARED.glob("corpus/*.tar.xz"):
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    assert (folder / "first-test").is_dir(), f"{SHARED} has no corpus"
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the environment with Arm's tools lacks it

    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith("file:") or problems.append(request)
        )
        yield page
        assert (problems, page.locator("img").count()) == ([], 0)
        assert page.title().startswith("tosapy")
