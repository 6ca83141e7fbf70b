"""The `augment` section of the settings."""

from typing import Literal, get_args

from pydantic import Field

from deepstate._options import Options

ImageOperator = Literal["contrast", "brightness", "shift", "rotation", "scaling", "shear"]
SeriesOperator = Literal["jitter", "scaling", "time_warp"]
Keyboard = Literal["de", "en", "es", "fr", "he", "it", "nl", "pl", "th", "tr", "uk"]
TextOperator = Literal[
    "typo", "spelling", "swap", "delete", "synonym", "insert", "back_translation", "summary"
]


class ImageOptions(Options):
    """Each strength is a bound: a variant draws its own uniformly, in either direction."""

    operators: list[ImageOperator] = Field(
        default=list(get_args(ImageOperator)), min_length=1, description="The operators to draw."
    )
    at_once: int = Field(default=2, ge=1, description="How many operators make one variant.")
    contrast: float = Field(default=0.3, ge=0, lt=1, description="Change of contrast, as a share.")
    brightness: float = Field(
        default=0.3, ge=0, lt=1, description="Change of brightness, as a share."
    )
    shift: float = Field(
        default=0.1, ge=0, lt=1, description="Shift, as a share of the height and of the width."
    )
    rotation: float = Field(default=15.0, ge=0, le=180, description="Rotation, in degrees.")
    scaling: float = Field(
        default=0.15, ge=0, lt=1, description="Change of height and of width, as a share."
    )
    shear: float = Field(default=10.0, ge=0, lt=90, description="Shear, in degrees.")
    fill: Literal["background", "zero"] = Field(
        default="background",
        description="What fills uncovered pixels: the median of the image's border, or zero.",
    )


class TextOptions(Options):
    """One operator makes each variant."""

    operators: list[TextOperator] = Field(
        default=["typo", "spelling", "swap", "delete"],
        min_length=1,
        description="The operators to draw. synonym needs WordNet and the synonyms extra; "
        "insert, back_translation and summary need the transformers extra.",
    )
    word_share: float = Field(
        default=0.1, gt=0, le=1, description="The share of words to change; at least one."
    )
    keyboard: Keyboard | None = Field(
        default=None,
        description="The keyboard layout on which typos are made. Empty follows each text's "
        "language.",
    )
    wordnet_path: str | None = Field(
        default=None, description="WordNet's folder, when it is not where NLTK or Debian puts it."
    )
    insert_model: str = Field(
        default="distilbert/distilbert-base-uncased",
        description="The masked language model for insert: a Hugging Face name or a folder.",
    )
    summary_model: str = Field(default="google-t5/t5-small", description="The model for summary.")
    translation_model: str = Field(
        default="Helsinki-NLP/opus-mt-en-de", description="The way out, for back_translation."
    )
    back_translation_model: str = Field(
        default="Helsinki-NLP/opus-mt-de-en", description="The way back, for back_translation."
    )
    batch_size: int = Field(default=32, ge=1, description="Texts in one call of such a model.")


class SeriesOptions(Options):
    """Jitter and scaling are relative to each channel of each series, so units do not matter."""

    operators: list[SeriesOperator] = Field(
        default=list(get_args(SeriesOperator)), min_length=1, description="The operators to draw."
    )
    at_once: int = Field(default=2, ge=1, description="How many operators make one variant.")
    jitter: float = Field(
        default=0.1, ge=0, description="Noise, as a share of the channel's standard deviation."
    )
    scaling: float = Field(
        default=0.15, ge=0, lt=1, description="Change of amplitude around the mean, as a share."
    )
    time_warp: float = Field(default=0.2, ge=0, lt=1, description="Change of pace, as a share.")


class AugmentOptions(Options):
    """How variants of rows are made."""

    variants: int = Field(
        default=1, ge=0, le=100, description="Variants of each row. 0 turns augmentation off."
    )
    function: str | None = Field(
        default=None,
        pattern=r"^[\w.]+:\w+$",
        description="Your own augmenter, as module:function, in place of the operators. "
        "It is called as function(row, rng) and returns the changed text or array.",
    )
    image: ImageOptions = Field(default_factory=ImageOptions, description="For images.")
    text: TextOptions = Field(default_factory=TextOptions, description="For text.")
    series: SeriesOptions = Field(default_factory=SeriesOptions, description="For series.")


def _paper(shift: float, scaling: float) -> AugmentOptions:
    return AugmentOptions(
        image=ImageOptions(
            operators=["brightness", "shift", "rotation", "scaling"],
            at_once=4,
            brightness=0.5,
            rotation=25.0,
            shift=shift,
            scaling=scaling,
            fill="zero",
        )
    )


# The strengths behind the figures of Liu et al. 2022. They can push a digit off the image.
PAPER = {"mnist": _paper(shift=0.3, scaling=0.4), "fashion": _paper(shift=0.15, scaling=0.25)}
