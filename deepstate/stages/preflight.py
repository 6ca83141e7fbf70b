"""What `deepstate init` checks before it makes anything."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from deepstate.curation.familiarity import may_have_learnt
from deepstate.curation.metrics import check_metric
from deepstate.datasets.dialects import Dialect, Dialects
from deepstate.datasets.files import list_files, sort_of, unread_types
from deepstate.datasets.problems import Problem, stop_on
from deepstate.datasets.readers.columns import NoLabelsError
from deepstate.datasets.readers.formats.pictures import BrokenPictureError, opened
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema, describe
from deepstate.datasets.splits import split_rows
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.opening import open_checked
from deepstate.stages.ingest import read_labeled
from deepstate.stages.preview import how_read, masked, preview
from deepstate.stages.start import first_pool_rows
from deepstate.workspace import intake
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import code_references, user_code

log = logging.getLogger(__name__)

# How much of a pool is read. The rest is checked when a round takes it in.
_POOL_ROWS, _POOL_VALUES = 100_000, 50_000_000


def preflight(root: Path, settings: Settings) -> tuple[str, Dialects, Settings]:
    """Read the labeled rows and the start of the pool, and try the model on the rows.

    Returns a preview of what was read, how the files are written, and the settings with what that
    has settled.
    """
    was_there, copies, dialects = root.exists(), [], Dialects.under(settings.data)
    root.mkdir(parents=True, exist_ok=True)
    try:
        copies = _bring_code(root, settings)
        with WorkspaceFolder(root).entered():
            shown, settings = _check(root, settings, dialects)
    except DeepStateError as error:
        for copy in copies:
            copy.unlink()
        if not was_there:
            with suppress(OSError):
                root.rmdir()
        hint = "No workspace was made. `deepstate init` takes any setting as --set KEY=VALUE."
        raise InputError(f"{error}\n{hint}") from error
    for copy in copies:
        log.info("Copied %s into the workspace. From now on, edit that copy.", copy.name)
    return shown, dialects, settings


def lists_labels(root: Path, settings: Settings) -> bool:
    """Whether some labeled row has several classes: in a list, or in a column for each."""
    if settings.data.multi_label is not None or settings.labeled.path is None:
        return False
    # No cell has this mark, so none is taken apart.
    several = {"multi_label": True, "label_separator": "\ue000", "bad_rows": "set_aside"}
    options = settings.data.model_copy(update=several)
    try:
        path = root / Path(settings.labeled.path).expanduser()
        [chunk] = read_rows(path, options, labeled=True)
    except DeepStateError:
        return False
    labels = set(chunk.rows.table["label"])
    if sum("|" in label for label in labels) > 1:
        log.warning('If labels such as "a|b" are several classes, set data.multi_label to true.')
    return any("\ue000" in label for label in labels)


def _bring_code(root: Path, settings: Settings) -> list[Path]:
    """Modules belong beside params.yaml, so those in the current folder are copied there."""
    names = {f"{reference.partition(':')[0]}.py" for reference in code_references(settings)}
    wanted = [name for name in sorted(names) if Path(name).is_file() and not (root / name).exists()]
    return [Path(shutil.copyfile(name, root / name)) for name in wanted]


def _check(root: Path, settings: Settings, dialects: Dialects) -> tuple[str, Settings]:
    user_code(settings)
    if settings.labeled.path is None:
        first_pool_rows(root, settings)
        return f"Labeled: none yet\n{_pool(root, settings, dialects, None, None)[0]}", settings
    rows, schema = _labeled(settings, dialects)
    check_metric(settings.metric, [*schema.classes, *(settings.model.classes or ())])
    of_pool, pool = _pool(root, settings, dialects, schema, rows)
    shown = [
        preview("Labeled", rows, f"{len(rows):,}"),
        *how_read(intake.of_labeled(dialects, settings.labeled.path)),
        *masked([rows], settings.data.mask),
        of_pool,
    ]
    if settings.model.path:
        model = open_checked(settings.model, schema, rows)
        if settings.model.trained_on_labeled is None:
            seen = pool is None or may_have_learnt(model, rows, pool)
            own = settings.model.model_copy(update={"trained_on_labeled": seen})
            settings = settings.model_copy(update={"model": own})
    if not settings.may_draw_splits and "split" not in rows.table:
        shown.append(
            "No labeled row is held out, since your model may have trained on them. Give test rows "
            "in split.test_path, or set model.trained_on_labeled to false."
        )
    return "\n".join(shown), settings


def _labeled(settings: Settings, dialects: Dialects) -> tuple[Rows, Schema]:
    try:
        rows, problems = read_labeled(settings, dialects)
    except NoLabelsError as error:
        try:
            read_rows(Path(settings.pool.path), settings.data, labeled=True)
        except DeepStateError:
            raise error from None
        raise InputError(
            f"{Path(str(settings.labeled.path)).name} has no labels, and the pool has. "
            "Are --labeled and --pool swapped?"
        ) from None
    schema = describe(rows)
    _report(problems)
    log.info("Labeled: %s %s rows, %d classes", f"{len(rows):,}", rows.kind, len(schema.classes))
    if len(schema.classes) < 2 and schema.separator:
        raise InputError("The labeled rows have fewer than two classes. Check data.label_column.")
    if len(schema.classes) < 2:
        raise InputError(
            f'Every labeled row has the class "{schema.classes[0]}". '
            "Label rows of another class, or check data.label_column."
        )
    named = settings.model.classes
    if (
        named
        and not settings.model.path
        and (others := [c for c in schema.classes if c not in named])
    ):
        raise InputError(
            f"The labeled rows have the classes {some(others)}, which --classes does not list. "
            "Write the labels as those names, or leave --classes out."
        )
    labels = rows.table.groupby("digest")["label"].transform("nunique")
    if disputed := rows.table["id"][labels > 1].unique().tolist():
        log.warning("The same content has two labels in these rows: %s", some(disputed))
    if "group" in rows.table:
        table = split_rows(rows, settings.split, settings.seed, draw=settings.may_draw_splits).table
        if unseen := sorted(
            {*schema.classes} - {*schema.task.counts(table["label"][table["split"] == "train"])}
        ):
            log.warning(
                "Each group or recording stays in one split, which leaves none to train on for: "
                "%s. Label these classes in more of them.",
                some(unseen),
            )
    return rows, schema


def _report(problems: list[Problem]) -> None:
    if problems:
        log.warning("%d rows will be set aside: %s", len(problems), some(problems, 5, "; "))


def _pool(
    root: Path, settings: Settings, dialects: Dialects, like: Schema | None, labeled: Rows | None
) -> tuple[str, Rows | None]:
    """The preview of the pool's first rows and some of them, if it has any yet."""
    with intake.pool_on_disk(root, settings, most_rows=_POOL_ROWS + 1) as (path, keys):
        if not (keys if settings.pool.query else list_files(path) or unread_types(path)):
            log.warning("The pool is empty. Put unlabeled rows there before the first run.")
            return "Pool: empty", None
        return _pool_rows(path, settings, intake.of_pool(dialects, settings), like, labeled)


def _pool_rows(
    path: Path,
    settings: Settings,
    dialects: dict[str, Dialect],
    like: Schema | None,
    labeled: Rows | None,
) -> tuple[str, Rows]:
    data = settings.data
    files, parts, problems = list_files(path), list[Rows](), list[Problem]()
    count, size, whole = 0, 0, True
    for chunk in read_rows(path, data, labeled=False, like=like, dialects=dialects):
        rows = chunk.rows
        parts.append(rows)
        problems += chunk.problems
        count += len(rows) + len(chunk.problems)
        size += rows.table["text"].str.len().sum() if rows.values is None else rows.values.size
        if count > _POOL_ROWS or size > _POOL_VALUES:
            whole = False
            break
    # A picture's size is in its header, so that of all is known at once.
    pictures = [] if whole else [file for file in files if sort_of(file.name) == "picture"]
    for file in pictures[count:]:
        try:
            with opened(file, data.max_image_pixels):
                pass
        except BrokenPictureError as error:
            problems.append(Problem(file.name, 0, str(error)))
    if data.bad_rows == "stop" and not settings.pool.query:
        stop_on(problems)
    _report(problems)
    if unread := unread_types(path):
        log.warning("In the pool, these are of a type that is not read: %s.", unread)
    if not (count := sum(map(len, parts))):
        raise InputError(f"The pool {path} has no rows. Give a pool of unlabeled rows.")
    if whole:
        _check_news(
            {digest for rows in parts for digest in rows.table["digest"]}, labeled, settings
        )
    first = next(rows for rows in parts if len(rows))
    if labeled is not None and first.kind == "series":
        _check_steps(labeled, first)
    shown = preview("Pool", first, f"{'' if whole else 'over '}{count:,}")
    return "\n".join([shown, *how_read(dialects), *masked(parts, data.mask)]), first


def _check_steps(labeled: Rows, pool: Rows) -> None:
    ours, theirs = ({*rows.table["length"]} for rows in (labeled, pool))
    if len(ours) == len(theirs) == 1 and ours != theirs:
        log.warning(
            "Every labeled series has %d steps, and the pool's have %d. "
            "Check that no label or id is read as a step.",
            *ours,
            *theirs,
        )


def _check_news(digests: set[str], labeled: Rows | None, settings: Settings) -> None:
    """A round can only ask for rows that are not labeled yet, and for each content once."""
    new = digests - {*(labeled.table["digest"] if labeled else ())}
    if not new:
        raise InputError(
            "Every row of the pool is in the labeled data too, so there is "
            "nothing to ask for. Give a pool of unlabeled rows."
        )
    budget = settings.select.budget
    if budget >= 1 and budget > len(new):
        log.warning(
            "The budget is %s labels a round, but the pool has only %s rows to ask for. "
            "The first round will take them all. select.budget sets it.",
            *(f"{budget:,.0f}", f"{len(new):,}"),
        )
