# The object paper's network and augmentation: three alignment networks, whole shapes, any heading, jitter.
version: 1
task: objects
steps: 6000
batch_size: 32
learning_rate: 0.0015
weight_decay: 0.05
warmup: 0.05
clip_norm: 2
validations: 1
network:
  kind: pointnet
  dropout: 0.3
  reject: false
data:
  path: data/modelnet40
  validation: 0.02
  drawn_points: 128
  views: 0
  turned: 1
  sparse: 0
  stretch: 1.2
  jitter: 0.01
  typical_sizes: true
