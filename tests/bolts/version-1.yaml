# The shipped bolt model, from simulated scans alone. Sized for one CPU core.
version: 1
task: bolts
steps: 8000
batch_size: 8
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.04
clip_norm: 2.0
validations: 4
network:
  width: 24
data:
  simulated_scans: 3200
  validation_scans: 200
