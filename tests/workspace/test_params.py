import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.workspace import params

PATHS = "labeled: {path: a.csv}\npool: {path: b.csv}\n"


def read(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8")
    return params.read_settings(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("select: {budgt: 5}", 'Did you mean "budget"'),
        ("budget: 5", 'Did you mean "select.budget"'),
        ("sed: 5", 'Did you mean "seed"'),
        ("device: tpu", "device is 'tpu'"),
        ("select: {budget: -1}", "select.budget"),
        ("seed: 1\nseed: 2", 'line 4: "seed" is given twice'),
        ("select: [", "line 3"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, PATHS + text)


@pytest.mark.parametrize("section", ["", "teacher:\n"])
def test_the_teacher_is_on_without_its_section(tmp_path, section):
    assert read(tmp_path, PATHS + section).teacher.enabled


def test_class_names_stay_as_typed(tmp_path):
    settings = read(tmp_path, PATHS + "model: {classes: [no, 007, 1.50, null]}\nselect:\n")
    assert settings.model.classes == ["no", "007", "1.50", "null"]


names = st.text(st.characters(categories=("L", "N", "P", "S", "Zs")), min_size=1)


@given(names, st.lists(names, unique=True), st.floats(1e-12, 1))
def test_rendered_settings_read_back_the_same(tmp_path_factory, path, classes, rate):
    values = {
        "labeled": {"path": path},
        "pool": {"path": path},
        "model": {"classes": classes, "learning_rate": rate},
    }
    settings = params.parse_settings(values, "test")
    for render in (params.render, params.render_short):
        assert read(tmp_path_factory.mktemp("params"), render(settings)) == settings


def test_a_new_file_has_the_common_settings_and_those_that_were_given(tmp_path):
    given = "labeling: {label_studio: {title: Ours}}\ndemo: {}\ntrain: {patience: 9}"
    settings = read(tmp_path, PATHS + given)
    text = params.render_short(settings)
    assert read(tmp_path, text) == settings
    written = {key for key, _ in params.flatten(settings) if params.locate(text, key)}
    given = {"labeling.label_studio.title", "train.patience", "demo.dataset", "demo.data_dir"}
    lists = {key for key, value in params.flatten(settings) if isinstance(value, list | tuple)}
    assert written == (set(params.COMMON) | given) - lists
    assert len(params.COMMON) <= 24


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LAUGHS, "aliases written out"),
        ("seed: &a [*a]", "aliases written out"),
        ("seed: " + "[" * 10_000 + "]" * 10_000, "nests over"),
        ("seed: " + "9" * 5000, "cannot be read"),
        ("labeling: {deadline: 2025-13-01}", "such as 90m"),
        ("data: {stride: 4}", "needs a window"),
        ("data: {encoding: klingon}", "not an encoding"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_built_is_refused(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, PATHS + text)


def test_a_plain_alias_and_a_date_read_as_typed(tmp_path):
    settings = read(
        tmp_path, PATHS + "split: {test: &a 0.2, validation: *a}\ndata: {sheet: 2025-01-31}"
    )
    assert (settings.split.validation, settings.data.sheet) == (0.2, "2025-01-31")
