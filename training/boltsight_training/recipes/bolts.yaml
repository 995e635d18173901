# The bolt model, from simulated scans alone.
version: 1
task: bolts
seed: 0
steps: 30000
batch_size: 128
learning_rate: 0.004
weight_decay: 0.03
warmup: 0.04
clip_norm: 2.0
validations: 8
network:
  width: 24
data:
  simulated_scans: 6000
  validation_scans: 160
