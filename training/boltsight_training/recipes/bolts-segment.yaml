# The paper's network, which starts from the weights of the model of format 1.
version: 1
task: bolts
steps: 6000
batch_size: 8
learning_rate: 0.0015
weight_decay: 0.03
warmup: 0.04
clip_norm: 2.0
validations: 2
data:
  stages: [segment]
  simulated_scans: 6000
  validation_scans: 400
