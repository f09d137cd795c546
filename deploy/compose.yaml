# Runs three nodes on one machine, at http://127.0.0.1:7410, :7420 and :7430.
# First set the environment variables NIGHTDESK_CLUSTER_SECRET and NIGHTDESK_ADMIN_TOKEN to long random strings.
x-node: &node
  build: { context: .., dockerfile: deploy/Containerfile }
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    NIGHTDESK_CLUSTER_SECRET: ${NIGHTDESK_CLUSTER_SECRET:?}
    NIGHTDESK_ADMIN_TOKEN: ${NIGHTDESK_ADMIN_TOKEN:?}
    NIGHTDESK_PEERS: a:7411,b:7411,c:7411
    NIGHTDESK_PEER_LISTEN: 0.0.0.0:7411
    NIGHTDESK_PLAIN_HTTP: "true"

# The volumes are in the long form, because Compose reads "a:/data" as a path on the Windows drive A.
services:
  a:
    <<: *node
    command: serve --name a
    ports: ["127.0.0.1:7410:7410"]
    volumes: [{ type: volume, source: a, target: /data }]
  b:
    <<: *node
    command: serve --name b
    ports: ["127.0.0.1:7420:7410"]
    volumes: [{ type: volume, source: b, target: /data }]
  c:
    <<: *node
    command: serve --name c
    ports: ["127.0.0.1:7430:7410"]
    volumes: [{ type: volume, source: c, target: /data }]

volumes: { a: {}, b: {}, c: {} }
