version: 1
units: mm
bolts:
  model: bolts.onnx
objects:
  model: objects.onnx
inspection:
  reference: cover.yaml
  parts:
    cover: cover.yaml
  pass_timeout_s: 20
queue:
  stuck_s: 60
