# Identifying, among the mistakes of the model `data.miner`. The model card says how often it runs.
version: 1
task: bolts
steps: 9000
batch_size: 12
optimizer: muon
learning_rate: 0.002
weight_decay: 0.05
warmup: 0.02
clip_norm: 5.0
validations: 6
data:
  stages: [identify]
  simulated_scans: 9600
  validation_scans: 400
