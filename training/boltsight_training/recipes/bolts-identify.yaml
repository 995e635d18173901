# Identifying, before there is a model to mine: among the simulator's look-alikes.
version: 1
task: bolts
steps: 3000
batch_size: 8
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.03
clip_norm: 5.0
validations: 2
fresh: [parts.identify]
data:
  stages: [identify]
  simulated_scans: 8000
  validation_scans: 400
  miner: none
