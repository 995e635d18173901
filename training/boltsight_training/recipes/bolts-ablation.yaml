# The one recipe and budget for every row of the comparison. It validates once, at the end, so no checkpoint is picked.
version: 1
task: bolts
seed: 0
steps: 3000
batch_size: 8
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.05
clip_norm: 2.0
validations: 1
data:
  stages: [segment]
  simulated_scans: 800
  validation_scans: 160
