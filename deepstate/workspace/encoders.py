"""The teacher's sentence encoder: fetched once, and then kept by DVC with the workspace."""

import logging
import re
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from deepstate._files import atomic, file_hash
from deepstate.curation.options import TeacherOptions
from deepstate.errors import DeepStateError, InputError
from deepstate.workspace import layout

log = logging.getLogger(__name__)

ENGLISH = "Xenova/all-MiniLM-L6-v2"
_MODELS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
# They make up a fifth or more of English text, and hardly occur in other languages.
_COMMON = re.compile(
    "the|and|of|to|is|my|i|you|for|it|what|how|with|this|that|can|have|not|are|was|at|on"
)
_LEAST_COMMON = 0.08


class NoEncoderError(InputError):
    """The encoder could not be had."""


def is_english(texts: Sequence[str]) -> bool:
    words = [word for text in texts for word in text.lower().split()[:200]]
    return sum(bool(_COMMON.fullmatch(word)) for word in words) >= _LEAST_COMMON * max(
        len(words), 1
    )


def encoder_folder(root: Path, options: TeacherOptions) -> Path | None:
    """Where the encoder that the settings name is kept, once it has been fetched."""
    fetched = options.encoder and options.revision and not options.features
    return root / layout.ENCODERS / str(options.revision)[:12] if fetched else None


def stored_encoder(root: Path, options: TeacherOptions) -> Path | None:
    """The same, checked to be there. This never downloads."""
    folder = encoder_folder(root, options)
    if folder and not (folder / "model.onnx").is_file():
        raise DeepStateError(
            f"The teacher's encoder is missing from {folder}. Restore it with `dvc pull` or "
            "`dvc checkout`, or fetch it with `deepstate teacher`."
        )
    if options.encoder and not options.revision:
        log.warning("teacher.encoder is not fetched, so n-grams serve. Run `deepstate teacher`.")
    return folder


def fetch_encoder(root: Path, name: str, revision: str | None, *, download: bool = True) -> str:
    """Copy an encoder into the workspace, from a folder or Hugging Face. Returns its revision.

    Without `download`, only Hugging Face's cache on this machine is looked in.
    """
    source = root / Path(name).expanduser()
    local = source.is_dir()
    source = source if local else _from_hub(name, revision, download)
    model = next((source / file for file in _MODELS if (source / file).is_file()), None)
    if model is None or not (source / "tokenizer.json").is_file():
        raise NoEncoderError(f"{name} needs a tokenizer.json, and one of {', '.join(_MODELS)}.")
    revision = file_hash(model) if local else source.name
    folder = root / layout.ENCODERS / revision[:12]
    for file, target in ((source / "tokenizer.json", "tokenizer.json"), (model, "model.onnx")):
        with atomic(folder / target) as temporary:
            shutil.copyfile(file, temporary)
    return revision


def _from_hub(name: str, revision: str | None, download: bool) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if download:
        log.warning("Downloading the sentence encoder %s from Hugging Face, once.", name)
    get = partial(hf_hub_download, name, revision=revision, local_files_only=not download)
    try:
        folder = Path(get("tokenizer.json")).parent
        for file in _MODELS:
            try:
                get(file)
            except EntryNotFoundError:
                continue
            break
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NoEncoderError(
            f"{name} is no folder, and could not be downloaded: {reason}"
        ) from error
    return folder
