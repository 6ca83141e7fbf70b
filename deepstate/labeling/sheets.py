"""A batch as files to fill in: a CSV, a workbook and their pictures."""

import csv
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import xlsxwriter

from deepstate._files import PARTIAL_SUFFIX, atomic, file_hash, read_json, write_json
from deepstate.datasets.formulas import escaped
from deepstate.datasets.task import NO_CLASS
from deepstate.labeling.batch import WRITTEN, Batch
from deepstate.labeling.cells import CANNOT_TELL, SKIP
from deepstate.labeling.resolve import Resolution

_CELL_CHARACTERS = 32_767
# In pixels: of an image, and of a plot, whose panels need room. A row can have 545 at most.
_IMAGE_HEIGHT, _PLOT_HEIGHT, _PICTURE_WIDTH = 140, 530, 560


def shown_columns(
    batch: Batch, folder: Path, known: Resolution, *, show_guess: bool
) -> dict[str, Sequence[str]]:
    """What labelers see of each row that is still to be had. Pictures are drawn into `folder`."""
    ids, gone = batch.ids, {*known.erased, *known.covered}
    shown = [position for position, row in enumerate(ids) if row not in gone]
    columns: dict[str, Sequence[str]] = {"id": [ids[position] for position in shown]}
    if batch.rows.kind == "text":
        columns["text"] = list(batch.rows.table["text"].iloc[shown])
    else:
        columns["picture"] = _write_pictures(batch, shown, folder)
    if show_guess and batch.guesses is not None:
        columns["guess"] = [batch.guesses[position] for position in shown]
    if known.second_opinions(batch.name):
        columns["not_for"] = [", ".join(known.not_for(row)) for row in columns["id"]]
    return columns


def write_sheets(batch: Batch, path: Path, known: Resolution, *, show_guess: bool) -> None:
    """Write the CSV at `path`, and the rest beside it. A file that exists is left as it is."""
    folder = path.parent
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink(missing_ok=True)
    columns = shown_columns(batch, folder, known, show_guess=show_guess)
    columns["label"] = [""] * len(columns["id"])

    separator = known.task.separator
    words = [*([NO_CLASS] if separator else []), CANNOT_TELL, SKIP]
    choices = [*batch.classes, *(word for word in words if word not in batch.classes)]
    listing = "".join(f"{choice}\n" for choice in choices).encode()
    _write_once(folder / "classes.txt", lambda to: to.write_bytes(listing))
    height = _PLOT_HEIGHT if batch.rows.kind == "series" else _IMAGE_HEIGHT
    _write_once(
        path.with_suffix(".xlsx"),
        lambda to: _write_workbook(to, columns, choices, height, separator),
    )
    # Last, so that whoever finds the CSV finds the rest.
    _write_once(path, lambda to: _write_csv(to, columns))


def _write_once(path: Path, write: Callable[[Path], object]) -> None:
    if path.exists():
        return
    record = path.with_name(WRITTEN)
    with atomic(path) as temporary:
        write(temporary)
        files = read_json(record)["files"] if record.is_file() else {}
        write_json(record, {"format": 1, "files": files | {path.name: file_hash(temporary)}})


def _write_pictures(batch: Batch, positions: list[int], folder: Path) -> list[str]:
    # Named by position, since users' ids may hold anything.
    names = [f"pictures/{position + 1:05d}.png" for position in positions]
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    # They can be drawn again, so they are spared the flush to disk that `atomic` waits for.
    temporary = folder / f".picture{PARTIAL_SUFFIX}"
    for position, name in zip(positions, names, strict=True):
        path = folder / name
        if not path.is_file() or not path.stat().st_size:
            temporary.write_bytes(batch.painter.png(position))
            temporary.replace(path)
    return names


def _write_csv(path: Path, columns: dict[str, Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows(map(escaped, cells) for cells in zip(*columns.values(), strict=True))


def _write_workbook(
    path: Path,
    columns: dict[str, Sequence[str]],
    choices: list[str],
    height: int,
    separator: str | None,
) -> None:
    count, last = len(columns["id"]), len(columns) - 1
    with path.open("wb") as stream, xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        # A fixed date, so that the same batch gives the same bytes.
        book.set_properties({"created": datetime(2000, 1, 1)})
        sheet, classes = book.add_worksheet("labels"), book.add_worksheet("classes")
        style = {"num_format": "@", "valign": "vcenter", "text_wrap": True}
        plain = book.add_format(style)
        head = book.add_format({"bold": True, "font_color": "white", "bg_color": "#1e293b"})
        unseen = book.add_format({"num_format": ";;;"})
        blank = book.add_format(style | {"bg_color": "#fef9c3", "border": 4})

        for column, (name, cells) in enumerate(columns.items()):
            sheet.set_column(column, column, 80 if name == "text" else 26)
            sheet.write_string(0, column, name, head)
            for row, cell in enumerate(cells, 1):
                if name == "label":
                    sheet.write_blank(row, column, None, blank)
                elif name == "picture":
                    # The name under the picture lets an import see whether the ids have slipped.
                    sheet.write_string(row, column, cell, unseen)
                    _place_picture(sheet, row, column, path.parent / cell, height)
                else:
                    sheet.write_string(row, column, _fit_cell(cell), plain)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, count, last)

        # The list lies on a sheet, since one written into the rule is limited to 255 characters.
        classes.set_column(0, 0, 40)
        for row, choice in enumerate(choices):
            classes.write_string(row, 0, _fit_cell(choice), plain)
        rule: dict[str, object] = {
            "validate": "list",
            "source": f"=classes!$A$1:$A${len(choices)}",
            # A warning only, since a class may be added after the handoff.
            "error_type": "warning",
            "error_message": "This is not one of the classes.",
        }
        if separator:
            hint = f'Join several classes with {separator}, or write "{NO_CLASS}".'
            rule |= {"show_error": False, "input_message": hint[:255]}
        sheet.data_validation(1, last, max(count, 1), last, rule)


def _fit_cell(text: str) -> str:
    # XlsxWriter takes a string in <r>...</r> for ready-made XML.
    if text.startswith("<r>") and text.endswith("</r>"):
        text += " "
    return text[:_CELL_CHARACTERS]


def _place_picture(
    sheet: xlsxwriter.worksheet.Worksheet, row: int, column: int, png: Path, height: int
) -> None:
    picture = xlsxwriter.image.Image(png)
    scale = min(height / picture.height, _PICTURE_WIDTH / picture.width)
    sheet.set_row_pixels(row, round(picture.height * scale) + 8)
    sheet.set_column_pixels(column, column, round(picture.width * scale) + 8)
    # Wholly inside its cell and tied to it, a picture follows its row through sorts and filters.
    place = {"x_scale": scale, "y_scale": scale, "x_offset": 4, "y_offset": 4, "object_position": 1}
    sheet.insert_image(row, column, picture, place)
