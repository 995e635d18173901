# The search of the shipped bolt model. The model card gives the commands.
version: 1
task: bolts
steps: 24000
batch_size: 10
optimizer: muon
learning_rate: 0.003
weight_decay: 0.05
warmup: 0.02
clip_norm: 5.0
validations: 6
data:
  stages: [search]
  simulated_scans: 16000
  validation_scans: 400
