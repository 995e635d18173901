# The shipped classifier: local features, on whole shapes, one-sided views and lidar sweeps. Sized for a GPU.
version: 1
task: objects
steps: 22000
batch_size: 256
optimizer: muon
learning_rate: 0.004
weight_decay: 0.1
warmup: 0.03
clip_norm: 2
validations: 1
compile: true
network:
  kind: local
  centres: [256, 64, 16]
  neighbours: 16
  mirrors: 2
  widths: [64, 144, 256]
  blocks: [2, 3, 2]
  layout_width: 32
  drop_path: 0.05
data:
  path: data/modelnet40
  validation: 0.05
  views: 0.16
  sparse: 0.25
  spliced: 0.4
  teachers: [runs/teacher-0/best.pt, runs/teacher-1/best.pt]
  balance: 0.3
  stretch: 1.3
  label_smoothing: 0.2
  sweeps: 0.08
  street: {person: 2, car: 5}
  typical_sizes: true
