# Identifying, with the hard scans beside the usual ones. `data.backgrounds` adds real scans.
# The model card gives the commands.
version: 1
task: bolts
start_from: shipped
steps: 20000
batch_size: 12
optimizer: muon
learning_rate: 0.0015
weight_decay: 0.05
warmup: 0.02
clip_norm: 5.0
validations: 5
data:
  stages: [identify]
  simulated_scans: 9600
  hard_scans: 9600
  validation_scans: 400
