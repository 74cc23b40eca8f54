# Three nodes, each a broker and a controller: docker compose up --build
#
#                  From the host             From a container on this network
#     Kafka        127.0.0.1:9092 to 9094    node1:9092, node2:9092, node3:9092
#     Admin API    127.0.0.1:9644 to 9646    node1:9644, node2:9644, node3:9644
#
# KAFKA_PORT_1 to 3 and ADMIN_PORT_1 to 3 move the host's ports. There is no restart policy, so a node that you kill
# stays down until `docker compose start`.

x-node: &node
  image: ${RAFTSMAN_IMAGE:-raftsman}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-environment: &environment
  RAFTSMAN_VOTERS: 1@node1:9192,2@node2:9192,3@node3:9192
  RAFTSMAN_LISTEN: PLAINTEXT://0.0.0.0:9092,HOST://0.0.0.0:19092
  # For `docker compose exec node1 raftsman ...`
  RAFTSMAN_BOOTSTRAP_SERVER: node1:9092,node2:9092,node3:9092
  RAFTSMAN_ADMIN: node1:9644,node2:9644,node3:9644

services:
  node1:
    <<: *node
    # The other services run the image that this one builds.
    build:
      context: .
      dockerfile: deploy/Dockerfile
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

volumes:
  node1:
  node2:
  node3:
