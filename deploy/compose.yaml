# docker compose -f deploy/compose.yaml up -d cpu     (or: cuda)
x-daemon: &daemon
  # On the host's network, the config's loopback addresses stay private to the host.
  network_mode: host
  restart: unless-stopped
  stop_grace_period: 30s
  mem_limit: 4g
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes:
    - ./boltsight.yaml:/etc/boltsight/boltsight.yaml:ro
    # Paths in the config are relative to its folder. The console saves edits into the references.
    - ./references:/etc/boltsight/references
    - ./keys:/etc/boltsight/keys:ro
    - cache:/var/cache/boltsight
    - state:/var/lib/boltsight
  logging:
    driver: local

services:
  cpu:
    <<: *daemon
    build: {context: .., dockerfile: deploy/Dockerfile}

  cuda:
    <<: *daemon
    profiles: [cuda]
    build: {context: .., dockerfile: deploy/Dockerfile.cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  cache:
  state:
