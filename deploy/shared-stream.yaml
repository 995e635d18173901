# One of several daemons that share a stream. Start each with this same file.
#
#   scanner (PUSH, binds 5555) -> any number of daemons -> collector (PULL, binds 5556)
#
#   boltsight listen --config deploy/shared-stream.yaml
#   boltsight serve --config deploy/shared-stream.yaml --units mm      (once for each daemon)
#   boltsight replay scans/ --config deploy/shared-stream.yaml
version: 1

input:
  endpoint: tcp://127.0.0.1:5555
  socket: pull
  bind: false
  # Each daemon sees only some of the numbers. The collector sees them all, and looks for gaps itself.
  gaps: off

queue:
  when_full: push_back
  # A short queue leaves the waiting frames with the scanner, which gives each to a daemon that has room.
  max_mb: 32

output:
  endpoint: tcp://127.0.0.1:5556
  socket: push
  bind: false
