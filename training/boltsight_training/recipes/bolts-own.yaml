# Fine-tunes the shipped bolt model on a folder of labelled scans. Simulated crops fill half of each batch, so that the
# model keeps the kinds and poses that the labels do not give.
version: 1
task: bolts
start_from: shipped
steps: 600
batch_size: 16
learning_rate: 0.0002
warmup: 0.1
clip_norm: 2.0
validations: 6
data:
  simulated_scans: 200
