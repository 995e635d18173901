# Your own classes, from a folder for each, starting from the shipped classifier.
version: 1
task: objects
start_from: shipped
steps: 600
batch_size: 32
learning_rate: 0.001
weight_decay: 0.05
clip_norm: 2
validations: 6
data:
  path: data/objects
  validation: 0.15
  stretch: 1.1
  generated_shapes: 250
