import os

from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.inbox import import_inbox
from tests.support.workspaces import write_csv


def test_a_run_imports_the_inbox_and_leaves_a_refused_file_with_its_reason(waiting):
    inbox, (first, second, third, *_) = waiting.root / "inbox", waiting.ids()
    write_csv(inbox / "Ana/mine.csv", ["id", "label"], [[first, "music"]])
    bad = write_csv(inbox / "typo.csv", ["id", "label"], [[second, "music"], [third, "musik"]])
    (inbox / "~$mine.xlsx").write_text("an editor's lock")
    assert "inbox/typo.csv was refused" in waiting("run").err
    assert waiting.json("labels", "list") == [{"id": first, "label": "music"}]
    assert "Ana" in waiting("lineage", first).out
    assert 'Did you mean "music"' in (inbox / "typo.csv.refused.txt").read_text()

    write_csv(bad, ["id", "label"], [[second, "music"], [third, "music"]])
    waiting("run")
    assert waiting.status()["labels"] == 3
    assert [path.name for path in inbox.rglob("*") if path.is_file()] == ["~$mine.xlsx"]
    kept = {path.name for path in waiting.root.glob("handoff/imported/**/*.csv")}
    assert kept == {"mine.csv", "typo.csv"}


def test_the_inbox_tells_of_answers_that_are_outdated_or_count_as_anothers(waiting, caplog):
    row = waiting.ids()[0]
    for name, label in (("a.csv", "music"), ("b.csv", "travel"), ("Ana/a.csv", "music")):
        write_csv(waiting.root / "inbox" / name, ["id", "label"], [[row, label]])
        import_inbox(WorkspaceFolder(waiting.root))
    assert "0003/Ana/a.csv: The same file was imported without a name" in caplog.text
    assert "0003/Ana/a.csv: 1 of the answers were imported before" in caplog.text
    assert waiting.json("labels", "list") == [{"id": row, "label": "travel"}]


def test_a_file_that_is_still_being_written_waits(waiting):
    path = write_csv(waiting.root / "inbox/a.csv", ["id", "label"], [[waiting.ids()[0], "music"]])
    with path.open("a"):
        os.utime(path, (1e9, 1e9))
        import_inbox(WorkspaceFolder(waiting.root))
    assert (waiting.status()["labels"], list(path.parent.iterdir())) == (0, [path])
    import_inbox(WorkspaceFolder(waiting.root))
    assert waiting.status()["labels"] == 1
