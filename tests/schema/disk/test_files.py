import pytest

import tosapy
from tosapy.schema.disk.files import path_inside, write_file


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_file(tmp_path / "result", b"old")
    with pytest.raises(TypeError):
        write_file(tmp_path / "result", b"half of the new", None)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("result", b"old")]


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "link/x", "", "."])
def test_no_name_leads_out_of_a_folder(name, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    with pytest.raises(tosapy.FormatError, match="outside"):
        path_inside(tmp_path / "out", name)
