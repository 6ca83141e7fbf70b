"""The names that people give to columns and arrays, likeliest first."""

import re

TEXT = (
    *("text", "texts", "sentence", "utterance", "query", "message", "review", "tweet", "comment"),
    *("review_text", "comment_text", "tweet_text", "full_text", "question", "content", "body"),
    *("document", "sms", "phrase", "description", "headline", "title", "input"),
)
LABEL = (
    *("label", "labels", "class", "classes", "target", "targets", "intent", "category"),
    *("class_name", "label_name", "label_text", "class_index", "class_id", "label_id"),
    *("sentiment", "topic", "activity", "y"),
)
ID = ("id", "ids", "row_id", "uid", "uuid")
SERIES_ID = ("series_id", "series", "sequence_id", "sample_id", "recording_id", "instance_id")
TIME = ("time", "timestamp", "datetime", "date_time", "t", "ts", "step", "time_step", "date")
# What says when a row occurred.
WHEN = (
    *("time", "timestamp", "datetime", "date_time", "created_at", "received_at", "sent_at"),
    *("logged_at", "event_time", "created", "ts", "date", "day", "times", "timestamps", "dates"),
)
GROUP = ("group", "groups", "group_id")
SPLIT = ("split", "splits", "subset", "partition")
PICTURE = ("image", "file", "filename", "path", "image_path", "file_path", "picture")
RECORDING = ("recording", "recording_name", "record", "record_id", "session", "session_id")
START = ("start", "start_time", "begin", "from", "onset", "t_start", "start_s", "start_step")
END = ("end", "end_time", "stop", "to", "offset", "t_end", "end_s", "end_step")
LENGTH = ("lengths", "length", "lens", "seq_len", "seq_lens", "seq_lengths")
VALUES = ("x", "images", "image", "imgs", "data", "inputs", "features", "series", "sequences")

_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "validate"),
    "test": ("test", "testing", "t10k", "holdout"),
}
SPLIT_OF = {word: split for split, words in _SPLITS.items() for word in words}


def name_key(name: str) -> str:
    """What "Row ID", " row_id" and "rowId" have in common."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", name).casefold()


def words(name: str) -> list[str]:
    """The lower-case words of a name such as "x_train", "trainX" or "train-images"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


KNOWN = frozenset(map(name_key, (*TEXT, *LABEL, *ID, *SERIES_ID, *TIME, *GROUP, *SPLIT, *PICTURE)))


def split_in(name: str) -> str | None:
    """The one split that a file's or an array's name speaks of."""
    splits = {SPLIT_OF[word] for word in words(name) if word in SPLIT_OF}
    return splits.pop() if len(splits) == 1 else None
