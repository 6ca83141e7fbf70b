"""The teacher's sentence encoder: fetched once, and then kept by DVC with the workspace."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from deepstate._files import file_hash
from deepstate.curation.options import TeacherOptions
from deepstate.datasets.languages import is_english
from deepstate.errors import DeepStateError, InputError
from deepstate.models.errors import gist
from deepstate.models.sentences.encoder import MODEL, TOKENIZER, SentenceEncoder
from deepstate.workspace import layout

log = logging.getLogger(__name__)

ENGLISH = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SAFETENSORS = "model.safetensors"
# Both pool by the mean. Their repositories also hold graphs that are four times as large.
_DEFAULTS_FILES = {
    ENGLISH: [TOKENIZER, "onnx/model_quantized.onnx"],
    MULTILINGUAL: [TOKENIZER, "config.json", _SAFETENSORS],
}
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", MODEL, _SAFETENSORS)
# What says how the states of a text's tokens become its vector.
_STEPS = ("modules.json", "1_Pooling/config.json", "?_Dense/*.json", "?_Dense/*.safetensors")


class NoEncoderError(InputError):
    """The encoder could not be had."""


def default_encoder(texts: Sequence[str]) -> str:
    return ENGLISH if is_english(texts) else MULTILINGUAL


def encoder_folder(root: Path, options: TeacherOptions) -> Path | None:
    """Where the encoder that the settings name is kept, once it has been fetched."""
    fetched = options.encoder and options.revision and not options.features
    return root / layout.ENCODERS / str(options.revision)[:12] if fetched else None


def stored_encoder(root: Path, options: TeacherOptions) -> Path | None:
    """The same, checked to be there. This never downloads."""
    folder = encoder_folder(root, options)
    if folder and not _is_whole(folder):
        raise DeepStateError(
            f"The teacher's encoder is missing from {folder}. Restore it with `dvc pull` or "
            "`dvc checkout`, or fetch it with `deepstate teacher`."
        )
    if options.enabled and options.encoder and not options.revision:
        log.warning("teacher.encoder is not fetched, so n-grams serve. Run `deepstate teacher`.")
    return folder


def fetch_encoder(root: Path, name: str, revision: str | None, *, download: bool = True) -> str:
    """Copy an encoder into the workspace, from a folder or Hugging Face. Returns its revision.

    Without `download`, only Hugging Face's cache on this machine is looked in. A revision that the
    workspace holds is never written again, since closed rounds were made with it.
    """
    source = root / Path(name).expanduser()
    if source.is_dir():
        listing = [file.relative_to(source).as_posix() for file in source.rglob("*")]
        files = _needed_files(name, listing)
        hashes = " ".join(file_hash(source / file) for file in files)
        revision = hashlib.sha256(hashes.encode()).hexdigest()
    else:
        source, files = _from_hub(name, revision, download)
        revision = source.name
    folder = root / layout.ENCODERS / revision[:12]
    if not _is_whole(folder):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".encoder-", dir=root) as scratch:
            _write(name, source, files, Path(scratch, "encoder"))
            shutil.rmtree(folder, ignore_errors=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(scratch, "encoder"), folder)
    return revision


def _is_whole(folder: Path) -> bool:
    return (folder / MODEL).is_file() and (folder / TOKENIZER).is_file()


def _needed_files(name: str, listing: Collection[str]) -> list[str]:
    """Those of an encoder's files that it runs on."""
    base = "0_Transformer/" if f"0_Transformer/{TOKENIZER}" in listing else ""
    weights = next((file for file in _WEIGHTS if base + file in listing), None)
    if weights is None or base + TOKENIZER not in listing:
        raise NoEncoderError(f"{name} needs a {TOKENIZER}, and one of {', '.join(_WEIGHTS)}.")
    # A large graph keeps its weights in a file beside it.
    beside = "config.json" if weights == _SAFETENSORS else f"{weights}?data*"
    own = [base + file for file in (TOKENIZER, weights, beside, "sentence_bert_config.json")]
    return sorted(file for file in listing if any(fnmatch(file, x) for x in (*own, *_STEPS)))


def _write(name: str, source: Path, files: list[str], folder: Path) -> None:
    """The encoder as `SentenceEncoder` reads it, once it is seen to run."""
    from deepstate.models.sentences.conversion import convert

    try:
        for file in files:
            target = folder / file.removeprefix("0_Transformer/").removeprefix("onnx/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if target == folder / _SAFETENSORS:
                convert(source / file, folder / MODEL)
            else:
                shutil.copyfile(source / file, folder / MODEL if file.endswith(".onnx") else target)
        SentenceEncoder(folder).encode(["Does it run?"])
    except Exception as error:  # ONNX Runtime's and the tokenizers' errors have no common root.
        raise NoEncoderError(f"{name} does not run as a sentence encoder: {gist(error)}") from error


def _from_hub(name: str, revision: str | None, download: bool) -> tuple[Path, list[str]]:
    """The folder in Hugging Face's cache, and the files that are needed of it.

    They are chosen from the repository's listing, since a failed download does not show that a
    file is absent.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, LocalEntryNotFoundError

    def snapshot(files: list[str], cached: bool) -> tuple[Path, list[str]]:
        folder = hub.snapshot_download(
            name, revision=revision, allow_patterns=files, local_files_only=cached
        )
        if missing := [file for file in files if not Path(folder, file).is_file()]:
            raise LocalEntryNotFoundError(f"{missing[0]} did not arrive")
        return Path(folder), files

    files = _DEFAULTS_FILES.get(name)
    try:
        with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
            if files is None:
                tree = hub.get_cached_repo_tree(name, revision=revision)
                files = _needed_files(name, [file.path for file in tree])
            return snapshot(files, cached=True)
        if not download:
            raise NoEncoderError(f"{name} is not on this machine, and nothing is downloaded here.")
        log.warning("Downloading the sentence encoder %s from Hugging Face, once.", name)
        files = files or _needed_files(name, hub.list_repo_files(name, revision=revision))
        return snapshot(files, cached=False)
    except NoEncoderError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NoEncoderError(
            f"{name} is no folder, and could not be downloaded: {reason}"
        ) from error
