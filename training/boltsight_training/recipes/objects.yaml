# The shipped classifier: local features, on whole shapes, one-sided views and lidar sweeps. Sized for one CPU core.
version: 1
task: objects
steps: 30000
max_minutes: 80
batch_size: 42
learning_rate: 0.003
weight_decay: 0.05
warmup: 0.05
clip_norm: 2
validations: 8
precision: fp32
network:
  kind: local
  centres: [160, 48, 16]
  neighbours: 12
  widths: [48, 96, 192]
  blocks: [1, 1, 1]
  layout_width: 32
  drop_path: 0.05
data:
  path: data/modelnet40
  validation: 0.05
  views: 0.19
  sparse: 0.25
  stretch: 1.25
  label_smoothing: 0.2
  sweeps: 0.12
  street: {person: 2, car: 5}
  typical_sizes: true
