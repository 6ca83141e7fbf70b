"""A batch in Label Studio's terms: a labeling config, and the data of each task."""

from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

import numpy as np

from deepstate.datasets.task import NO_CLASS
from deepstate.labeling.batch import Batch
from deepstate.labeling.cells import CANNOT_TELL
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.pictures import COLORS, Series
from deepstate.labeling.resolve import Resolution
from deepstate.labeling.studio.exports import CONTROL, ID_KEY, PREFIX, class_control

# With more classes than this, labelers get a box that filters them.
_FEW_CLASSES = 12


def labeling_config(batch: Batch, options: LabelingOptions, *, notes: bool = False) -> str:
    """With `notes`, each task must have one."""
    view, add = ElementTree.Element("View"), ElementTree.SubElement
    if notes:
        add(view, "Header", value="$note", size="5")
    if batch.rows.values is None:
        add(view, "Text", name="x", value="$text")
    elif batch.rows.kind == "image":
        add(view, "Image", name="x", value="$image", maxWidth="448px", zoomControl="true")
    else:
        plot = add(view, "TimeSeries", name="x", value="$ts", valueType="json", timeColumn="step")
        plot.set("overviewWidth", "100%")
        if "recording" in batch.rows.table:
            style = {"legend": "The window to label", "height": "50", "showYAxis": "false"}
            add(plot, "Channel", {"column": "window", **style})
        names = batch.painter.channels
        height = str(max(120, min(200, 420 // len(names))))
        for number, name in enumerate(names):
            color = COLORS[number % len(COLORS)]
            style = {"legend": name, "strokeColor": color, "height": height}
            add(plot, "Channel", {"column": _channel(number), **style})
    if options.show_guess and batch.guesses is not None:
        add(view, "Header", value="$guess", size="5")
    if len(batch.classes) > _FEW_CLASSES:
        add(view, "Filter", name="filter", toName=CONTROL, minlength="1")
    # An empty choice is a skip, so no class is a choice of its own.
    kind, words = ("multiple", [NO_CLASS]) if options.task.separator else ("single", [])
    choices = add(view, "Choices", name=CONTROL, toName="x", choice=kind, showInline="true")
    for name in dict.fromkeys([*batch.classes, *words, CANNOT_TELL]):
        add(choices, "Choice", _choice(name, options))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode")


def _choice(name: str, options: LabelingOptions) -> dict[str, str]:
    descriptions = options.described([name], {})
    attributes = {"value": name} | ({"hint": descriptions[name]} if name in descriptions else {})
    if "$" in name:
        # The editor takes `$word` in a value for a field of the task, and leaves an alias alone.
        attributes |= {"value": name.replace("$", "$\N{WORD JOINER}"), "alias": name}
    return attributes


def _stored_as(choice: ElementTree.Element) -> str:
    return choice.get("alias") or choice.get("value", "")


def control_in(config: str, classes: Sequence[str], options: LabelingOptions) -> str:
    """The name of the control that offers the classes. People may rename it, and add others."""
    offered = {
        control.get("name", ""): dict.fromkeys(map(_stored_as, control.iter("Choice")), 1)
        for control in ElementTree.fromstring(config).iter()
        if control.tag in ("Choices", "Taxonomy")
    }
    if (named := options.label_studio.control) in offered:
        return str(named)
    # Ours offers "cannot tell", which tells it from a "sure?" where the classes are yes and no.
    ours = {name: values for name, values in offered.items() if CANNOT_TELL in values}
    return class_control(ours or offered, classes)


def with_classes(
    config: str, control: str, classes: Sequence[str], options: LabelingOptions
) -> str | None:
    """The config with the classes that it lacks, and people's own changes kept. None if whole."""
    view = ElementTree.fromstring(config)
    before = ElementTree.tostring(view, encoding="unicode")
    for choices in (element for element in view.iter() if element.get("name") == control):
        offered = set(map(_stored_as, choices.iter("Choice")))
        for name in classes:
            if name not in offered:
                ElementTree.SubElement(choices, "Choice", _choice(name, options))
    after = ElementTree.tostring(view, encoding="unicode")
    return None if after == before else after


def tasks(
    batch: Batch, positions: Iterable[int], known: Resolution, *, show_guess: bool
) -> Iterator[dict[str, object]]:
    ids = batch.ids
    for position in positions:
        data: dict[str, object] = {ID_KEY: ids[position]}
        if known.second_opinions(batch.name):
            data["note"] = _note(ids[position], known)
        if batch.rows.values is None:
            # PostgreSQL, behind larger installations, cannot store a NUL.
            data["text"] = batch.rows.table["text"].iloc[position].replace("\0", " ")
        elif batch.rows.kind == "image":
            data["image"] = batch.painter.data_uri(position)
        else:
            data["ts"] = _columns(batch.painter.series(position))
        if show_guess and batch.guesses is not None:
            data["guess"] = f"The model's guess: {batch.guesses[position]}"
        # With the id in `meta` too, a pull can leave out the data and its pictures.
        yield {"data": data, "meta": {ID_KEY: ids[position]}}


def _note(row: str, known: Resolution) -> str:
    """Label Studio cannot keep a task from a person, so the task tells them to pass it on."""
    addresses = {name: alias for alias, name in known.aliases.items()}
    names = [addresses.get(name, name).removeprefix(PREFIX) for name in known.not_for(row)]
    return f"A second opinion. Skip it if you are {' or '.join(names)}." if names else ""


def _columns(series: Series) -> dict[str, Sequence[float]]:
    """Label Studio refuses NaN, so steps that are not known are left out."""
    steps = np.flatnonzero(np.isfinite(series.values).all(axis=1))
    first, last = series.window or (0, 0)
    columns: dict[str, Sequence[float]] = {"step": (steps - first + 1).tolist()}
    if series.window:
        columns["window"] = [int(first <= step <= last) for step in steps]
    for number, values in enumerate(series.values[steps].T):
        columns[_channel(number)] = [float(f"{value:.7g}") for value in values]
    return columns


def _channel(number: int) -> str:
    return f"channel_{number + 1}"
