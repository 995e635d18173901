# Fine-tunes the shipped bolt model on a folder of labelled scans. Simulated scans fill half of each batch, so that the
# model keeps what the labelled scans do not show.
version: 1
task: bolts
start_from: shipped
steps: 600
batch_size: 8
learning_rate: 0.0005
warmup: 0.1
clip_norm: 5.0
validations: 6
data:
  simulated_scans: 200
