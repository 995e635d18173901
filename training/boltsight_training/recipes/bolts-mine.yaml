# Identifying, among the mistakes of the model `data.miner`. It runs twice, the second time on more scans.
version: 1
task: bolts
steps: 4500
batch_size: 8
learning_rate: 0.002
weight_decay: 0.03
warmup: 0.04
clip_norm: 5.0
validations: 3
data:
  stages: [identify]
  simulated_scans: 8000
  validation_scans: 400
