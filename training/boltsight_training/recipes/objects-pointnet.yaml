# The object paper's network: three alignment networks, on whole shapes with jitter and dropped points. 220 epochs.
version: 1
task: objects
steps: 16000
batch_size: 128
optimizer: muon
learning_rate: 0.001
weight_decay: 0.2
warmup: 0.03
clip_norm: 2
validations: 1
network:
  kind: pointnet
  dropout: 0.3
  reject: false
data:
  path: data/modelnet40
  validation: 0.05
  views: 0
  turned: 0
  sparse: 0.3
  spliced: 0.5
  balance: 0.5
  stretch: 1.2
  jitter: 0.005
  label_smoothing: 0.2
  typical_sizes: true
