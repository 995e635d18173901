# All three networks of a bolt model in one run, from simulated scans and the shipped model's mistakes. About an hour of one
# core. The shipped model was made network by network instead: see its card.
version: 1
task: bolts
steps: 8000
batch_size: 8
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.04
clip_norm: 5.0
validations: 4
data:
  simulated_scans: 8000
  validation_scans: 400
