"""How good a model is on traffic, in the sentences that every command and page shares."""

from deepstate._text import percent
from deepstate.curation.measure import UNANSWERED, WIDTH, Interval
from deepstate.curation.options import MetricOptions
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.traffic.figures import Field, field_of

# With fewer random labels than this, the estimate swings widely, so the interval comes first.
_FEW = 30
_MOSTLY = 0.8


def ranged(interval: Interval) -> str:
    return f"{percent(interval.estimate)} ({percent(interval.low)} to {percent(interval.high)})"


def is_rough(error: Interval, width: float = WIDTH) -> bool:
    return error.high - error.low > width and error.labels < _FEW


def to_narrow(field: Field, width: float = WIDTH) -> list[str]:
    """What it would take to narrow the error's interval, if it is too wide."""
    if field.error.high - field.error.low <= width:
        return []
    # Rows that get no label may be right or wrong, so that much of the interval never closes.
    sample = field.reading.sample
    drawn = sample.weights * sample.drawn
    open_ = drawn[sample.labels == UNANSWERED].sum() / drawn.sum() if drawn.any() else 0.0
    if open_ > _MOSTLY * width:
        return [
            f"About {open_:.0%} of rows get no label, so more labels will not narrow the range "
            f"to {100 * width:g} points."
        ]
    if not (needed := field.needed(width - open_)):
        return []
    return [
        f"About {needed:,} more labels would narrow the range to {100 * width:g} points: "
        f"`deepstate run --measure {needed}`."
    ]


def how_good(
    workspace: WorkspaceFolder, model: int | None = None, width: float = WIDTH
) -> list[str]:
    """By default of the model in service. The first sentence can stand alone."""
    known = workspace.resolution()
    model = history.current_model(workspace) if model is None else model
    if field := field_of(workspace, known, model):
        return _sentences(field, workspace.settings.metric, width)
    why = "has not been measured" if known.labels else "is unknown until pool rows have labels"
    return [
        f"The error of model {model} on traffic {why}.",
        "The next round measures it, and so does `deepstate run --measure N`.",
    ]


def _sentences(field: Field, metric: MetricOptions, width: float) -> list[str]:
    error, pool = field.error, f"the {field.rows:,} pool rows of round {field.reading.round.number}"
    bounds = f"{percent(error.low)} to {percent(error.high)}"
    basis = f"from {error.labels:,} random label{'s' * (error.labels != 1)}"
    said = [
        f"Model {field.model} is wrong on about {percent(error.estimate)} of {pool} "
        f"(95% interval: {bounds}, {basis})."
    ]
    if not error.labels and field.unreached:
        said = [
            f"Model {field.model} cannot be measured on {pool}: there is no random label that it "
            f"has not trained on. The teacher guesses an error of {percent(error.estimate)}."
        ]
    elif is_rough(error, width):
        said = [
            f"Model {field.model} is wrong on {bounds} of {pool} (95% interval, {basis}).",
            f"That is too few to trust the estimate, which is {percent(error.estimate)}.",
        ]
    if field.reading.task.separator:
        said.append("A row counts as wrong unless all of its classes are right.")
    if metric.name not in ("accuracy", "exact_match"):
        score = field.score(metric, width)
        said.append(
            f"Its {metric} there is {ranged(score.interval)}."
            if score.interval
            else f"For its {metric} there are too few labels: it needs about {score.needed:,} more."
        )
    if field.unanswered:
        said.append(
            f"Of the rows handed out, {field.unanswered:,} got no label. The interval allows for "
            "all of those being right, and for all being wrong."
        )
    if field.unreached and error.labels:
        said.append(f"No sample has reached the newest {field.unreached:,} rows, which widens it.")
    return [*said, *to_narrow(field, width)]
