# The labeled data.
labeled:
  # The file or folder of rows that already have labels. Empty starts with none.
  path: data/sample/labeled.npz

# The unlabeled data.
pool:
  # The file or folder of unlabeled rows. It may grow.
  path: data/sample/pool.npz
  # Rows held in memory at a time.
  shard_rows: 20000
  # Keep the whole pool's traces when a round closes, not just the picks'.
  keep_traces: true

# The same seed gives the same data and picks.
seed: 0

# Where models run: auto, cpu or gpu.
device: auto

# Augment and trace on Dask: a count of local workers, or a scheduler address.
dask: null

# What matters.
metric:
  # accuracy, macro_f1, or recall (the mean over `classes`).
  name: accuracy
  # The classes whose recall matters.
  classes: []

# Picking rows.
select:
  # Human labels a round: a count, or a share of the pool such as 0.05.
  budget: 100
  # One of auto, calibrated, calibrated-diverse, gini, margin, entropy, badge, random, deepstate,
  # nc-ctm, nc-cam, sc-ctm, sc-cam, hscov-cam, bscov-ctm, btcov-ctm, or your own as module:object.
  strategy: auto
  # What `auto` picks for: improve_model or find_errors.
  aim: improve_model
  # A step joins the label sequence at this confidence or above.
  confidence: 0.5
  # `deepstate` defers a tied row that is more like a kept one than this.
  similarity: 0.5
  # Whether late changes count for more in the changing rate.
  weighted: true
  # The share of each batch drawn at random, to estimate the error in the field.
  random_share: 0.1
  # Variants of training rows that join training at no cost: a count or a share.
  free_budget: 0.15

# Handing rows to people.
labeling:
  # `label_studio` also pushes each batch there. Files and the page always work.
  channel: file
  # How many people must answer each row.
  answers_per_row: 1
  # The round goes on once this share of its batch is labeled.
  proceed_share: 1.0
  # The round goes on this long after the handoff, such as 36h or 3d.
  deadline: null
  # Show labelers the model's guess, which biases them.
  show_guess: false
  # What each class means, for labelers, such as {refund: Asks for money back}.
  descriptions: {}
  # For the `label_studio` channel.
  label_studio:
    # Where Label Studio runs. Its token comes from LABEL_STUDIO_API_KEY.
    url: "http://127.0.0.1:8080"
    # How the title of each batch's project starts.
    title: "DeepState"
    # The name of the control that holds the classes, if several could.
    control: null

# Reading your files.
data:
  # What a row is: text, image or series. auto looks at the files.
  kind: auto
  # The column of texts, by name or by number from 1. Several are joined.
  text_column: null
  # The column, or the array of an .npz, that holds the labels.
  label_column: null
  # The column of row ids. Without one, ids derive from the content.
  id_column: null
  # Rows that share this column's value (device, customer) stay in one split.
  group_column: null
  # The column that orders the steps of a series in a long table.
  time_column: null
  # The columns of a series' values. Default: all that hold numbers.
  channel_columns: null
  # A column that says train, validation or test for each row.
  split_column: null
  # The array of an .npz that holds the images or series.
  values_key: null
  # A separate file with the labels, or with labeled time ranges.
  labels_path: null
  # Labels that mean unlabeled, such as -1. Such rows are left out.
  missing_labels: []
  # What one text is in .txt files: each line, or the whole file.
  txt: auto
  # Whether arrays of series are rows x channels x steps.
  channels_first: null
  # Cut recordings into windows of this many steps.
  window: null
  # The steps from one window's start to the next. Default: window.
  stride: null
  # [height, width] or [height, width, channels]: pictures are resized to it, and flat rows are
  # folded into it.
  image_shape: null
  # Whether a table has a line of column names.
  header: null
  # What separates a CSV's columns.
  delimiter: null
  # The decimal mark of a table's numbers.
  decimal: null
  # How times are written, such as %d/%m/%Y %H:%M.
  time_format: null
  # The encoding of text files, such as cp1251 or shift_jis.
  encoding: null
  # The sheet to read from a workbook.
  sheet: null
  # On empty texts, broken images and NaN: stop, or list the rows and go on.
  bad_rows: stop
  # The most characters in a text.
  max_text_length: 100000
  # The most steps in a series.
  max_steps: 100000
  # The most pixels in a picture.
  max_image_pixels: 64000000
  # The most gigabytes that a compressed file may unpack to.
  max_unpacked_gb: 64.0

# Dividing the labeled data.
split:
  # The share for early stopping and calibration.
  validation: 0.15
  # The share on which models are compared.
  test: 0.15
  # Your own labeled validation rows, in place of a share.
  validation_path: null
  # Your own labeled test rows, in place of a share.
  test_path: data/sample/test.npz

# Making variants.
augment:
  # Variants of each row. 0 turns augmentation off.
  variants: 1
  # Your own augmenter, as module:function, in place of the operators. It is called as function(row,
  # rng) and returns the changed text or array.
  function: null
  # For images.
  image:
    # The operators to draw.
    operators: ["contrast", "brightness", "shift", "rotation", "scaling", "shear"]
    # How many operators make one variant.
    at_once: 2
    # Change of contrast, as a share.
    contrast: 0.3
    # Change of brightness, as a share.
    brightness: 0.3
    # Shift, as a share of the height and of the width.
    shift: 0.1
    # Rotation, in degrees.
    rotation: 15.0
    # Change of height and of width, as a share.
    scaling: 0.15
    # Shear, in degrees.
    shear: 10.0
    # What fills uncovered pixels: the median of the image's border, or zero.
    fill: background
  # For text.
  text:
    # The operators to draw. synonym needs WordNet; insert, back_translation and summary need the
    # transformers extra.
    operators: ["typo", "spelling", "swap", "delete"]
    # The share of words to change; at least one.
    word_share: 0.1
    # The keyboard layout on which typos are made.
    keyboard: en
    # WordNet's folder, when it is not where NLTK or Debian puts it.
    wordnet_path: null
    # The masked language model for insert: a Hugging Face name or a folder.
    insert_model: distilbert/distilbert-base-uncased
    # The model for summary.
    summary_model: google-t5/t5-small
    # The way out, for back_translation.
    translation_model: "Helsinki-NLP/opus-mt-en-de"
    # The way back, for back_translation.
    back_translation_model: "Helsinki-NLP/opus-mt-de-en"
    # Texts in one call of such a model.
    batch_size: 32
  # For series.
  series:
    # The operators to draw.
    operators: ["jitter", "scaling", "time_warp"]
    # How many operators make one variant.
    at_once: 2
    # Noise, as a share of the channel's standard deviation.
    jitter: 0.1
    # Change of amplitude around the mean, as a share.
    scaling: 0.15
    # Change of pace, as a share.
    time_warp: 0.2

# The first model.
model:
  # Your model: a Keras or ONNX file, or `module:function` that builds a PyTorch module or gives
  # probabilities. Empty trains a built-in.
  path: null
  # The weights for an architecture JSON or a PyTorch module.
  weights: null
  # Let the model's file run its own code (Lambda layers, pickles).
  trust: false
  # A module that defines the custom layers, or `module:name` of a dict.
  custom_objects: null
  # Class names in the model's output order. Empty sorts the labels.
  classes: null
  # `module:function` that turns a list of texts, or an array, into model inputs.
  preprocess: null
  # A Keras 2 tokenizer's JSON file.
  tokenizer: null
  # A file with a word a line, in the order of ids, or JSON of word to id.
  vocabulary: null
  # Steps that texts and series are cut to, if the model has no limit.
  max_length: null
  # Where your model expects a short row's padding. Empty works it out.
  padding: null
  # Which end of a long row is cut off. Empty works it out.
  truncating: null
  # Your model reads value * scale + offset. Empty works it out for 0-255 images.
  scale: null
  # Added to each value after `scale`.
  offset: 0.0
  # The built-in model's recurrent layer.
  architecture: lstm
  # The built-in model's hidden width.
  units: 64
  # Most words the built-in model knows.
  vocabulary_size: 20000
  # Most epochs for the built-in model. Empty suits the data's size.
  epochs: null
  # Rows a step for the built-in model. Empty suits the data's size.
  batch_size: null
  # The built-in model's peak rate (Adam).
  learning_rate: 0.005

# Learning from the unlabeled pool.
teacher:
  # Learn from the unlabeled pool, through a teacher.
  enabled: true
  # For text: the sentence encoder, as a Hugging Face name or a folder. Empty uses character n-grams
  # alone. After a change, run `deepstate teacher`.
  encoder: null
  # The encoder's commit on Hugging Face.
  revision: null
  # `module:function` that turns a list of texts, or an array, into one vector a row, in place of
  # our features.
  features: null
  # `module:function` that guesses in our teacher's place: f(labeled, labels, rows, classes) gives
  # probabilities.
  function: null
  # The most pool rows that the teacher looks at in a round.
  pool_rows: 20000

# Retraining.
train:
  # Go on from the current weights, or start from new ones.
  mode: fine_tune
  # Most epochs. Empty suits the data's size.
  epochs: null
  # Stop after this many epochs with no gain on validation data.
  patience: 5
  # Rows a step. Empty suits the data's size.
  batch_size: null
  # Adam's peak rate. Empty is 0.002 to fine-tune, 0.005 from scratch.
  learning_rate: null
  # Earlier training rows mixed in for each new row when fine-tuning.
  replay: 4.0
  # `module:function` that trains in our place: f(model, inputs, labels, validation, seed).
  function: null

# Promoting a new model.
gate:
  # traffic judges on pool rows that training left out, with the test rows as a guard. test judges
  # on the test rows alone.
  evidence: traffic
  # The level of the paired intervals.
  confidence: 0.95
  # The least that the lower end of the gain's interval may be. 0 demands a significant gain.
  min_gain: -0.1
  # The most that accuracy on the test rows may fall.
  max_clean_drop: 0.01
  # The most that one class may fall, beyond chance.
  max_class_drop: 0.05

# Telling people.
notify:
  # An address that is sent each notice as JSON.
  webhook: null
  # A notification block saved in Prefect, such as slack-webhook/team.
  block: null

# Logging rounds to MLflow.
tracking:
  # An MLflow server that each round is logged to.
  uri: null
  # The experiment there. Empty is the name of the workspace's folder.
  experiment: null

# Committing.
git:
  # Commit the workspace's own files after each run.
  commit: false

# Set by `deepstate demo`: make the data from a public set.
demo:
  # The public data set to sample.
  dataset: digits
  # Where its files are, if not downloaded.
  data_dir: null
