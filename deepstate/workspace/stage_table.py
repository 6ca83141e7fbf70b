"""The stage table. The `dvc.yaml` files are generated from it, and the flow runs from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deepstate._plugins import source_file
from deepstate.workspace.encoders import encoder_folder
from deepstate.workspace.layout import SAMPLE, Base, RoundFolder, pipeline
from deepstate.workspace.records import Cutoff, Opening
from deepstate.workspace.settings import Settings


@dataclass(frozen=True)
class Stage:
    """`function` is `module:name` within `deepstate.stages`; `params` are sections of the settings.

    DVC's cache holds `outs`. Git holds `notes`, `metrics` and `plots`, which are small.
    """

    name: str
    function: str
    doing: str
    deps: Sequence[Path] = ()
    params: Sequence[str] = ()
    outs: Sequence[Path] = ()
    notes: Sequence[Path] = ()
    metrics: Sequence[Path] = ()
    plots: Sequence[Path] = ()

    @property
    def outputs(self) -> list[Path]:
        return [*self.outs, *self.notes, *self.metrics, *self.plots]


def base_stages(base: Base, settings: Settings) -> list[Stage]:
    model, split = settings.model, settings.split
    own_model = [
        *_files(base, model.file, model.weights, model.tokenizer, model.vocabulary),
        *_model_code(settings),
    ]
    if settings.labeled.path is None:
        start = Stage(
            "start",
            "start:start_without_labels",
            "starting with no labels",
            deps=own_model,
            params=["pool.path", "pool.query", "data", "model", "seed"],
            outs=[base.reference, base.labeled, base.splits, base.variants, base.model],
            notes=[base.schema, base.training],
            metrics=[base.metrics],
        )
        return [start]
    labeled = _files(base, settings.labeled.path, split.validation_path, split.test_path)
    beside = [file for path in labeled for file in _companions(path, settings)]
    sample = Stage(
        "sample",
        "sample:make_sample",
        "making the demo's labeled rows and pool",
        params=["demo", "seed"],
        outs=[base.root / SAMPLE],
    )
    return [
        *([sample] if settings.demo else []),
        Stage(
            "ingest",
            "ingest:ingest_labeled",
            "reading the labeled rows",
            deps=[*labeled, *beside],
            params=["labeled", "data", "split.validation_path", "split.test_path", "model.classes"],
            outs=[base.labeled],
            notes=[base.schema],
        ),
        Stage(
            "validate",
            "validate:validate_labeled",
            "validating them",
            deps=[base.labeled, base.schema],
            notes=[base.validation("input")],
        ),
        Stage(
            "split",
            "split:split_labeled",
            "splitting them",
            deps=[base.labeled, base.validation("input")],
            params=["split", "model.path", "model.trained_on_labeled", "seed"],
            outs=[base.splits],
            notes=[base.validation("splits")],
        ),
        Stage(
            "augment",
            "augment:augment_splits",
            "augmenting each split",
            deps=[base.splits, base.schema, *_code(settings.augment.function)],
            params=["augment", "seed"],
            outs=[base.variants],
            notes=[base.validation("augmented")],
        ),
        Stage(
            "model",
            "train:first_model",
            "opening your model" if model.path else "training the first model",
            deps=[base.splits, base.schema, *own_model],
            params=["model", "seed"],
            outs=[base.model],
            notes=[base.training],
        ),
        Stage(
            "evaluate",
            "evaluate:evaluate_first",
            "evaluating it",
            deps=[base.model, *_labeled_rows(base, settings)],
            metrics=[base.metrics],
        ),
    ]


def picking_stages(round_: RoundFolder, settings: Settings) -> list[Stage]:
    """The stages before the handoff."""
    base = Base(round_.root)
    # The round before lists all earlier parts of the pool, so these lists never grow.
    earlier = [round_.previous.variants] if round_.previous else []
    candidates = [round_.opening, round_.pool, round_.variants]
    traces = [round_.traces, round_.candidate_traces]
    waiting = _models(round_, Opening.read(round_.opening).waiting)
    augmenter, strategy = _code(settings.augment.function), _code(_own_strategy(settings))
    teacher = _teacher(round_, settings)
    return [
        Stage(
            "ingest",
            "ingest:ingest_pool",
            "reading new pool rows",
            deps=[round_.sources, base.splits, base.schema, *earlier],
            params=["pool.path", "pool.query", "pool.shard_rows", "data"],
            outs=[round_.pool],
        ),
        Stage(
            "validate",
            "validate:validate_pool",
            "validating them",
            deps=[round_.pool, base.schema],
            notes=[round_.validation("input")],
        ),
        Stage(
            "augment",
            "augment:augment_pool",
            "augmenting them",
            deps=[round_.pool, round_.validation("input"), base.schema, *earlier, *augmenter],
            params=["augment", "seed"],
            outs=[round_.variants],
            notes=[round_.validation("augmented")],
        ),
        Stage(
            "trace",
            "trace:trace_pool",
            "tracing the model",
            deps=[*candidates, round_.picking_model, *_labeled_rows(base, settings)],
            params=["device", "pool.shard_rows", "pool.max_age"],
            outs=traces,
        ),
        Stage(
            "features",
            "describe:store_features",
            "describing the rows for the teacher",
            deps=[*candidates, base.splits, *teacher],
            params=["teacher", "select.budget", "seed", "pool.max_age"],
            outs=[round_.features],
        ),
        Stage(
            "select",
            "select:select_batch",
            "picking the batch",
            deps=[*candidates, *traces, round_.features, *teacher, *waiting, *strategy],
            params=["select", "seed", "teacher", "metric", "pool.max_age"],
            outs=[round_.selection],
            notes=[round_.validation("selection")],
        ),
    ]


def learning_stages(round_: RoundFolder, settings: Settings) -> list[Stage]:
    """The stages after the handoff. There are none until the round has its labels."""
    if not round_.cutoff.is_file():
        return []
    base, cutoff = Base(round_.root), Cutoff.read(round_.cutoff)
    start = [round_.cutoff, round_.parent_model, *_labeled_rows(base, settings)]
    training_set = [round_.manifest] if round_.measures else [round_.manifest, round_.targets]
    trainer, must_pass = _code(settings.train.function), _files(base, settings.gate.must_pass)
    # The features only save time, and a round that an earlier release opened may have none.
    features = [round_.features] if round_.features.is_dir() else []
    teacher = features + _teacher(round_, settings)
    both_models = [*start, round_.model, round_.labels, round_.selection]
    contest = [*both_models, round_.manifest, *teacher, *_models(round_, cutoff.waiting)]
    return [
        Stage(
            "labels",
            "labels:take_labels",
            "validating the labels",
            deps=[round_.cutoff, round_.selection],
            params=["labeling.answers_per_row"],
            outs=[round_.labels],
            notes=[round_.classes, round_.validation("labels")],
        ),
        Stage(
            "merge",
            "merge:merge_rows",
            "gathering the rows to train on",
            deps=[round_.labels, round_.pool, round_.variants, *start, *teacher],
            params=["train.function", "seed", "teacher", "metric"],
            outs=training_set,
            notes=[] if round_.measures else [round_.validation("training")],
        ),
        Stage(
            "retrain",
            "train:retrain_model",
            "retraining",
            deps=[*training_set, round_.classes, *start, *teacher, *trainer],
            params=["train", "seed"],
            outs=[round_.model],
            notes=[round_.training],
        ),
        Stage(
            "evaluate",
            "evaluate:evaluate_round",
            "evaluating",
            deps=both_models,
            outs=[round_.predictions],
            metrics=[round_.metrics],
            plots=[round_.confusion],
        ),
        Stage(
            "promote",
            "promote:judge_candidate",
            "comparing the two models",
            deps=[*contest, round_.training, *_models(round_, cutoff.replaced), *must_pass],
            params=["gate", "teacher", "metric"],
            outs=[round_.changed],
            notes=[round_.verdict],
        ),
        Stage(
            "measure",
            "measure:measure_models",
            "measuring them on traffic",
            deps=contest,
            params=["seed", "teacher", "metric"],
            outs=[round_.measurement],
        ),
    ]


def _labeled_rows(base: Base, settings: Settings) -> list[Path]:
    """What it takes to run a model on the labeled rows."""
    return [base.splits, base.variants, *_model_code(settings)]


def _models(round_: RoundFolder, *numbers: int | None) -> list[Path]:
    return [pipeline(round_.root, number).model for number in numbers if number is not None]


def _teacher(round_: RoundFolder, settings: Settings) -> list[Path]:
    """The encoder and the user's code that the teacher runs."""
    options = settings.teacher
    encoder = encoder_folder(round_.root, options)
    return [*([encoder] if encoder else []), *_code(options.features, options.function)]


def stages_of(where: Base | RoundFolder, settings: Settings) -> list[Stage]:
    if isinstance(where, Base):
        return base_stages(where, settings)
    return picking_stages(where, settings) + learning_stages(where, settings)


def code_references(settings: Settings) -> list[str]:
    """Every `module:function` of the user's that the settings name."""
    model = settings.model
    named = (model.function, model.preprocess, model.custom_objects, settings.augment.function)
    teaching = (settings.train.function, settings.teacher.features, settings.teacher.function)
    return list(filter(None, (*named, *teaching, _own_strategy(settings))))


def _own_strategy(settings: Settings) -> str | None:
    return settings.select.strategy if ":" in settings.select.strategy else None


def user_code(settings: Settings) -> list[Path]:
    return _code(*code_references(settings))


def _companions(path: Path, settings: Settings) -> list[Path]:
    from deepstate.datasets.readers.read import companions

    return [file.absolute() for file in companions(path, settings.data, labeled=True)]


def _files(base: Base, *paths: str | None) -> list[Path]:
    return [base.root / Path(path).expanduser() for path in paths if path]


def _code(*references: str | None) -> list[Path]:
    return [source_file(reference) for reference in references if reference]


def _model_code(settings: Settings) -> list[Path]:
    model = settings.model
    return _code(model.function, model.preprocess, model.custom_objects)
