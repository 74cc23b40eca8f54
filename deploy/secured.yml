# The three nodes of ../docker-compose.yml, with TLS, logins and ACLs. docs/security.md walks through it.
#
#     export RAFTSMAN_PASSWORD=...    # for the first superuser, admin
#     docker compose -p raftsman-secured -f deploy/secured.yml up --build
#
# The nodes have the same ports on the host, and the same variables move them.

x-container: &container
  image: ${RAFTSMAN_IMAGE:-raftsman}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-node: &node
  <<: *container
  depends_on:
    certificates:
      condition: service_completed_successfully

x-environment: &environment
  RAFTSMAN_VOTERS: 1@node1:9192,2@node2:9192,3@node3:9192
  RAFTSMAN_LISTEN: SASL_SSL://0.0.0.0:9092,HOST://0.0.0.0:19092
  RAFTSMAN_SET: |
    listener.security.protocol.map=HOST:SASL_SSL,CONTROLLER:SSL
    ssl.keystore.location=/certificates/node.pem
    ssl.truststore.location=/certificates/ca.pem
    authorizer.class.name=StandardAuthorizer
  RAFTSMAN_BOOTSTRAP_PASSWORD: ${RAFTSMAN_PASSWORD:?choose a password for the user admin}
  # For the health check, and for `docker compose exec node1 raftsman ...`
  RAFTSMAN_TLS_CA: /certificates/ca.pem
  RAFTSMAN_USER: admin
  RAFTSMAN_PASSWORD: ${RAFTSMAN_PASSWORD}
  RAFTSMAN_BOOTSTRAP_SERVER: node1:9092,node2:9092,node3:9092
  RAFTSMAN_ADMIN: node1:9644,node2:9644,node3:9644

services:
  # Makes an authority once, and a new certificate for the nodes at each `up`.
  certificates:
    <<: *container
    # The other services run the image that this one builds.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: certs --dir /data --host node1 --host node2 --host node3 --host localhost --host 127.0.0.1
    healthcheck:
      disable: true
    network_mode: none
    volumes:
      - certificates:/data

  node1:
    <<: *node
    hostname: node1
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 1
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_1:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9092}:19092
      - 127.0.0.1:${ADMIN_PORT_1:-9644}:9644
    volumes:
      - node1:/data
      - certificates:/certificates:ro

  node2:
    <<: *node
    hostname: node2
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 2
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_2:-9093}
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9093}:19092
      - 127.0.0.1:${ADMIN_PORT_2:-9645}:9644
    volumes:
      - node2:/data
      - certificates:/certificates:ro

  node3:
    <<: *node
    hostname: node3
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 3
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_3:-9094}
    ports:
      - 127.0.0.1:${KAFKA_PORT_3:-9094}:19092
      - 127.0.0.1:${ADMIN_PORT_3:-9646}:9644
    volumes:
      - node3:/data
      - certificates:/certificates:ro

volumes:
  certificates:
  node1:
  node2:
  node3:
