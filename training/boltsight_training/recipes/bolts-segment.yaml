# The paper's network. The model card gives the commands.
version: 1
task: bolts
steps: 12000
batch_size: 8
optimizer: muon
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.04
clip_norm: 2.0
validations: 2
data:
  stages: [segment]
  simulated_scans: 6000
  validation_scans: 400
