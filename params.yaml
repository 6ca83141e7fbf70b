# Every other setting has its default: see docs/reference/settings.md in DeepState.

labeled:
  # The file or folder of rows that already have labels. Empty starts with none.
  path: data/sample/labeled.npz

pool:
  # The unlabeled rows: a file, a folder that may grow, or a database's URL.
  path: data/sample/pool.npz
  # Such as 30d, 12h or 8w. Traffic that is older than the newest by more than this is no longer
  # picked, taught or measured. Its labels are kept.
  max_age: null
  # Keep the whole pool's traces when a round closes, not just the picks'.
  keep_traces: true

# The same seed gives the same data and picks.
seed: 0

metric:
  # accuracy, macro_f1, or recall (the mean over `classes`). With data.multi_label, micro_f1 takes
  # the place of accuracy, and there is also exact_match.
  name: accuracy

select:
  # Human labels a round: a count, or a share of the pool such as 0.05.
  budget: 100
  # One of auto, teacher, calibrated, calibrated-diverse, gini, margin, entropy, badge, random,
  # deepstate, nc-ctm, nc-cam, sc-ctm, sc-cam, hscov-cam, bscov-ctm, btcov-ctm, or your own as
  # module:object.
  strategy: auto

labeling:
  # `label_studio` also pushes each batch there. Files and the page always work.
  channel: file
  # How many people must answer each row.
  answers_per_row: 1
  # The round goes on this long after the handoff, such as 36h or 3d.
  deadline: null

data:
  # What a row is: text, image or series. auto looks at the files.
  kind: auto
  # Personal data that is replaced as texts come in: email, phone, card, account, and your own as
  # {name: regular expression}. Empty turns it off.
  mask: ["email", "phone", "card", "account"]

split:
  # The share on which models are compared.
  test: 0.15
  # Your own labeled test rows, in place of a share.
  test_path: data/sample/test.npz

augment:
  # Variants of each row. 0 turns augmentation off.
  variants: 1

model:
  # Your model: a Keras or ONNX file, or `module:function` that builds a PyTorch module or gives
  # probabilities. Empty trains a built-in.
  path: null
  # The built-in model's hidden width.
  units: 64

teacher:
  # Learn from the unlabeled pool, through a teacher.
  enabled: true
  # For text: the sentence encoder, as a Hugging Face name or a folder. auto suits the language, and
  # empty uses character n-grams alone. After a change, run `deepstate teacher`.
  encoder: null

train:
  # Go on from the current weights, or start from new ones.
  mode: fine_tune

gate:
  # A new model that passes waits for `deepstate promote N`.
  approval: false

serving:
  # The share of its answers that the model must have right, such as 0.97. It abstains on the rest.
  # Empty answers every row.
  precision: null

notify:
  # Where notices go: $NAME, a variable with a Slack, Discord, Teams or other webhook's address.
  webhook: null

tracking:
  # The MLflow server or folder that rounds are logged to, or $NAME for it.
  uri: null

git:
  # Commit the workspace's own files after each run.
  commit: false

demo:
  # The public data set to sample.
  dataset: digits
  # Where its files are, if not downloaded.
  data_dir: null
