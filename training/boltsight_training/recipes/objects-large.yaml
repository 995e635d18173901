# A wider and deeper classifier than the shipped one, sized for a GPU. It has not been trained to its end.
version: 1
task: objects
steps: 16000
batch_size: 256
learning_rate: 0.004
weight_decay: 0.08
warmup: 0.05
clip_norm: 2
validations: 12
network:
  kind: local
data:
  path: data/modelnet40
  views: 0.28
  sparse: 0.35
  sweeps: 0.12
  street: {person: 2, car: 5}
  typical_sizes: true
