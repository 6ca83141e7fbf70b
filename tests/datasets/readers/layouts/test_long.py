import random

import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.schema import describe
from deepstate.errors import InputError

X = {"007": [1.5, -2.25, 1200.5], "NA": [4.0, 5.5], "c": [7.0, 8.0, 9.0]}
LABELS = {"007": "walk", "NA": "run", "c": "walk"}


def table(times=(9, 10, 11), mark=",", number=str, header=("id", "time", "x", "y", "label")):
    rows = [
        mark.join([name, str(times[step]), number(x), number(-x), LABELS[name]])
        for name, values in X.items()
        for step, x in enumerate(values)
    ]
    random.Random(1).shuffle(rows)
    return "\n".join([mark.join(header), *rows]) + "\n"


def assert_whole(rows):
    assert rows.kind == "series"
    assert dict(rows.table[["id", "label"]].values) == LABELS
    for name, length, values in zip(
        rows.table["id"], rows.table["length"], rows.values, strict=True
    ):
        assert values[:length].tolist() == [[x, -x] for x in X[name]]
        assert not values[length:].any()


@pytest.mark.parametrize(
    "times",
    [
        (9, 10, 11),
        (0.5, 2.25, 10),
        (1700000000000000001, 1700000000000000002, 1700000000000000003),
        ("2024-01-31", "2024-02-01", "2024-10-01"),
        ("2024-03-31T03:00:00+02:00", "2024-03-31T02:30:00.5+01:00", "2024-03-31T02:00:00Z"),
        ("31.01.2024 09:00", "01.02.2024 08:00", "01.02.2024 10:00"),
        ("1/31/2024 9:00 AM", "1/31/2024 1:00 PM", "2/1/2024 8:00 AM"),
        ("31/1/24", "1/2/24", "2/2/24"),
        ("9:59:58", "9:59:59.5", "10:00:00"),
        ("30 Jan 2024", "2 Feb 2024", "1 Apr 2024"),
    ],
    ids=lambda times: str(times[0]),
)
def test_unsorted_lines_are_put_in_order(write, read, times):
    assert_whole(read(write("long.csv", table(times)), shard_rows=2))


@pytest.mark.parametrize(
    "number",
    [
        lambda x: str(x).replace(".", ","),
        lambda x: f"{x:,}".translate(str.maketrans(",.", ".,")),
        lambda x: f"{x:,}",
        lambda x: f"{x:,}".replace(",", "\xa0").replace(".", ",").replace("-", "\u2212"),
        lambda x: f" {x:E} ",
    ],
)
def test_numbers_of_any_locale(write, read, number):
    assert_whole(read(write("long.csv", table(mark=";", number=number))))


def test_what_is_ambiguous_is_not_guessed(write, read):
    path = write("dates.csv", table(("02/01/2024", "01/02/2024", "03/02/2024")))
    with pytest.raises(InputError, match=r"line \d+.*data\.time_format"):
        read(path)
    assert_whole(read(path, time_format="%d/%m/%Y"))
    path = write("numbers.csv", "id;t;x;label\na;1;1,234;p\na;2;5;p\n")
    with pytest.raises(InputError, match=r'line 2: "1,234".*data\.decimal'):
        read(path)
    assert read(path, decimal=".").values.ravel().tolist() == [1234, 5]


def test_named_columns_and_a_line_of_units(write, read):
    header, _, body = table(header=("trip", "when", "a", "b", "mode")).partition("\n")
    path = write("long.csv", f"{header}\n,s,m,m/s,\n{body}")
    assert_whole(read(path, id_column="trip", time_column="when", label_column="mode"))


def test_other_usual_names(write, read):
    assert_whole(
        read(write("long.csv", table(header=("recording", "Time (s)", "x", "y", "class"))))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("trip,a,b,c,d,label\n1,1.5,2,3,4,p\n1,2.5,3,4,5,p\n", "data.id_column"),
        ("trip,time,a,label\n1,1,2,p\n1,2,3,p\n", "data.id_column"),
        ("id,time,channel,value,label\n1,1,x,2,p\n1,1,y,3,p\n", "each channel a column"),
    ],
)
def test_other_layouts_are_not_misread(write, read, content, message):
    with pytest.raises(InputError, match=message):
        read(write("long.csv", content))


def test_counters_are_no_channels(write, read):
    content = "row_id,series_id,step,user_id,v,label\n1,a,1,5,0.5,p\n2,a,2,5,1.5,\n3,b,1,6,2.5,q\n"
    rows = read(write("long.csv", content), group_column="user_id")
    assert rows.channels == ("v",)
    assert rows.table[["id", "group", "label"]].values.tolist() == [
        ["a", "5", "p"],
        ["b", "6", "q"],
    ]


def test_a_pool_has_the_channels_of_the_labeled_data(write, read):
    like = describe(read(write("long.csv", table())))
    pool = read(write("p.csv", "y,z,x,time,id\n1,0,2,1,a\n3,0,4,0,a\n"), labeled=False, like=like)
    assert pool.values.tolist() == [[[4, 3], [2, 1]]]
    with pytest.raises(InputError, match='no column "y"'):
        read(write("q.csv", "x,time,id\n1,1,a\n3,0,a\n"), labeled=False, like=like)


def test_labels_from_another_table(write, read):
    steps = "\n".join(line.rpartition(",")[0] for line in table().splitlines())
    labels = write("answers.csv", "id,label\nc,walk\nNA,run\n007,walk\n")
    assert_whole(read(write("long.csv", steps), labels_path=str(labels)))


def test_a_bad_line_sets_its_whole_series_aside(write, read_with_problems):
    bad = "d,1,,1,run\nd,2,1,1,run\ne,1,1,1,run\ne,2,1,1,walk\nf,soon,1,1,run\n"
    long = "".join(f"g,{step},1,1,run\n" for step in range(4))
    rows, problems = read_with_problems(write("long.csv", table() + bad + long), max_steps=3)
    assert_whole(rows)
    assert [problem[:52] for problem in problems] == [
        'long.csv, line 10: series "d" has no number under "x',
        'long.csv, line 13: series "e" has more than one labe',
        'long.csv, line 14: series "f" has a time that cannot',
        'long.csv, line 15: series "g" has over 3 steps, whic',
    ]
    assert np.isfinite(rows.values).all()


def sensor_log(**columns):
    values = np.random.default_rng(0).normal(size=(60, 2)).round(3)
    own = {"id": np.repeat([*"abc"], 20), "x": values[:, 0], "hold_time": values[:, 1]}
    return pd.DataFrame({**columns, **own, "label": np.repeat([*"pqp"], 20)})


STEP = np.arange(60) % 20


@pytest.mark.parametrize(
    "clocks",
    [
        {"Arrival_Time": 1700000000000 + STEP * 20, "Creation_Time": 17 * 10**17 + STEP * 999},
        {"time": 17 * 10**17 + STEP, "seconds_elapsed": STEP / 50},
        {"Timestamp[nanosec]": STEP * 10**7, "PacketCounter": STEP},
        {"t": STEP, "received": 1700000000.5 + STEP**2},
        {"millis": STEP * 20, "date": np.full(60, 20240501)},
    ],
    ids=" ".join,
)
def test_clocks_are_no_channels(write, read, clocks):
    table = sensor_log(**clocks)
    rows = read(write("long.csv", table.to_csv(index=False)))
    assert rows.channels == ("x", "hold_time")
    assert np.allclose(rows.values[..., 0].ravel(), table["x"])


def test_a_column_that_may_be_a_clock_is_asked_about(write, read):
    path = write("long.csv", sensor_log(time=STEP, zaman=STEP / 25).to_csv(index=False))
    with pytest.raises(InputError, match=r'clock.*"zaman".*data\.channel_columns'):
        read(path)
    assert read(path, channel_columns=["zaman", "x"]).channels == ("zaman", "x")


@pytest.mark.parametrize("end", [";", ",;", ""])
@pytest.mark.parametrize("clock", [6 * 10**9 + STEP * 10**7, STEP / 20])
def test_a_log_with_no_header_is_not_read_a_line_a_series(write, read, end, clock):
    table = sensor_log(user=np.repeat([1, 2, 3], 20), clock=clock)
    table = table[["user", "label", "clock", "x", "hold_time"]]
    path = write("raw.txt", table.to_csv(index=False, header=False, lineterminator=f"{end}\n"))
    with pytest.raises(InputError, match="which series each line belongs to"):
        read(path)
    with pytest.raises(InputError, match='no measurement, under "1"'):
        read(path, window=5)
    rows = read(path, id_column="1", time_column="3", channel_columns=["4", "5"])
    assert np.allclose(rows.values.reshape(60, 2), table[["x", "hold_time"]])


@pytest.mark.parametrize(("early", "late"), [("2.241", "9,362"), ("0,241", "9.362")])
@pytest.mark.parametrize("before", [3, 50_003])
def test_another_mark_further_down_is_no_thousands_separator(write, read, early, late, before):
    steps = [early, *["0" + early[1:]] * (before - 1), late]
    path = write("long.csv", "id;x;label\n" + "".join(f"a;{step};p\n" for step in steps))
    with pytest.raises(InputError, match=f'line {before + 2}: "{late}"'):
        read(path)


def test_whole_thousands_beside_fractions(write, read):
    path = write("long.csv", "id;t;x;n;label\na;1;0,5;2.241;p\na;2;1,25;950;p\n")
    assert read(path).values.tolist() == [[[0.5, 2241], [1.25, 950]]]
