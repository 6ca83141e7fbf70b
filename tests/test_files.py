import time

from deepstate._files import being_written


def test_a_file_that_goes_while_it_settles_is_not_whole(tmp_path, monkeypatch):
    stays, goes = tmp_path / "log.csv", tmp_path / "download.csv"
    stays.write_text("rows")
    goes.write_text("rows")
    monkeypatch.setattr(time, "sleep", lambda seconds: goes.unlink(missing_ok=True))
    assert being_written([stays, goes]) == [goes]
