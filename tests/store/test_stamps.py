import pytest

from bindlib.errors import BindlibError
from bindlib.store.stamps import checked_copy, is_stamped, stamped


def test_of_two_builds_at_once_only_the_one_whose_files_stand_is_current(tmp_path):
    folder, a, b = tmp_path / "figures", tmp_path / "a", tmp_path / "b"
    with stamped(folder, a, "a") as first, stamped(folder, b, "b") as second:
        (first / "x.csv").write_text("a")
        (second / "x.csv").write_text("b")
    assert is_stamped(folder, a, "a") and not is_stamped(folder, b, "b") and not is_stamped(folder, a, "other inputs")
    with pytest.raises(BindlibError, match="another build"), checked_copy(folder, [b]):
        pass


def test_earlier_files_are_replaced_and_a_failure_changes_nothing(tmp_path):
    (tmp_path / "old.html").touch()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ZeroDivisionError), stamped(tmp_path, tmp_path / "stamp", "", ["*.html"]) as private:
        (private / "new.html").write_text(str(1 / 0))
    assert {path.name for path in tmp_path.iterdir()} == {"old.html", "notes.txt"}
    with stamped(tmp_path, tmp_path / "stamp", "", ["*.html"]) as private:
        (private / "new.html").touch()
    assert {path.name for path in tmp_path.iterdir()} == {"new.html", "notes.txt", "stamp"}
