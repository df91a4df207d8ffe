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
