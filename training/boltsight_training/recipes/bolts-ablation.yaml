# For `python -m boltsight_training.bolts.ablation` alone: one recipe and budget for every row of the comparison.
# It scores once, at the end, so no checkpoint is picked.
version: 1
task: bolts
steps: 3000
batch_size: 8
learning_rate: 0.003
weight_decay: 0.03
warmup: 0.05
clip_norm: 2.0
validations: 1
network:
  # As in the shipped model.
  width: 12
data:
  # The paper's 870 and 252, rounded up to whole shards of the cache.
  training_crops: 872
  test_crops: 256
