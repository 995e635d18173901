# The first of the runs that make the shipped bolt model: the search. The model card gives the commands.
version: 1
task: bolts
steps: 11000
batch_size: 8
learning_rate: 0.005
weight_decay: 0.03
warmup: 0.03
clip_norm: 5.0
validations: 5
fresh: [parts.search, parts.identify]
data:
  stages: [search]
  simulated_scans: 8000
  validation_scans: 400
