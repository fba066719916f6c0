import pytest

from placelens.utils.uris import resolve_filesystem, write_atomically


def test_write_atomically_creates_directories_and_replaces_the_file(tmp_path):
    filesystem, path = resolve_filesystem(str(tmp_path / "new/data.gz"))
    write_atomically(filesystem, path, b"first")
    write_atomically(filesystem, path, b"second")
    assert {file.name: file.read_bytes() for file in (tmp_path / "new").iterdir()} == {"data.gz": b"second"}


def test_write_atomically_leaves_no_temporary_file_on_failure(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(*resolve_filesystem(str(tmp_path / "directory")), b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["directory"]
