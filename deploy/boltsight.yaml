# The config of the systemd unit and the containers. docs/reference/config.md lists every key.
version: 1

# Set this unless the scanner's messages state their units.
# units: mm

input:
  endpoint: tcp://127.0.0.1:5555

output:
  endpoint: tcp://127.0.0.1:5556

health:
  address: 127.0.0.1:9555

# The daemon's, and so that of `alarms`, `accept` and `backup` with this config.
history:
  path: /var/lib/boltsight

# console:
#   address: 127.0.0.1:8470

# The newest 5 GB of results. Without `keep`, no file is deleted.
# journal:
#   path: /var/lib/boltsight/results.jsonl
#   keep: 50

# Each pass, so that an alarm leads to its scans. The oldest go first, but none of an open alarm.
# record:
#   path: /var/lib/boltsight/scans/run.mcap
#   max_gb: 200

# inspection:
#   parts:
#     axle-cover: references/axle-cover.yaml
