# Three controllers and three brokers: docker compose -p raftsman-split -f deploy/split-roles.yml up --build
#
# The quorum does not depend on the brokers here, so any two of them can be killed and the third takes over.
# The brokers have the host's ports of ../docker-compose.yml, and the same variables move them.

x-node: &node
  image: ${RAFTSMAN_IMAGE:-raftsman}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-controller: &controller
  RAFTSMAN_ROLES: controller
  RAFTSMAN_VOTERS: 101@controller1:9192,102@controller2:9192,103@controller3:9192
  # So that a topic cannot get fewer by being created before every broker has registered
  RAFTSMAN_SET: default.replication.factor=3
  # For `docker compose exec controller1 raftsman ...`
  RAFTSMAN_BOOTSTRAP_SERVER: broker1:9092,broker2:9092,broker3:9092
  RAFTSMAN_ADMIN: controller1:9644,controller2:9644,controller3:9644

x-broker: &broker
  <<: *controller
  RAFTSMAN_ROLES: broker
  RAFTSMAN_LISTEN: PLAINTEXT://0.0.0.0:9092,HOST://0.0.0.0:19092

services:
  controller1:
    <<: *node
    # The other services run the image that this one builds.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    hostname: controller1
    environment:
      <<: *controller
      RAFTSMAN_NODE_ID: 101
    volumes:
      - controller1:/data

  controller2:
    <<: *node
    hostname: controller2
    environment:
      <<: *controller
      RAFTSMAN_NODE_ID: 102
    volumes:
      - controller2:/data

  controller3:
    <<: *node
    hostname: controller3
    environment:
      <<: *controller
      RAFTSMAN_NODE_ID: 103
    volumes:
      - controller3:/data

  broker1:
    <<: *node
    hostname: broker1
    environment:
      <<: *broker
      RAFTSMAN_NODE_ID: 1
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_1:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9092}:19092
      - 127.0.0.1:${ADMIN_PORT_1:-9644}:9644
    volumes:
      - broker1:/data

  broker2:
    <<: *node
    hostname: broker2
    environment:
      <<: *broker
      RAFTSMAN_NODE_ID: 2
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_2:-9093}
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9093}:19092
      - 127.0.0.1:${ADMIN_PORT_2:-9645}:9644
    volumes:
      - broker2:/data

  broker3:
    <<: *node
    hostname: broker3
    environment:
      <<: *broker
      RAFTSMAN_NODE_ID: 3
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_3:-9094}
    ports:
      - 127.0.0.1:${KAFKA_PORT_3:-9094}:19092
      - 127.0.0.1:${ADMIN_PORT_3:-9646}:9644
    volumes:
      - broker3:/data

volumes:
  controller1:
  controller2:
  controller3:
  broker1:
  broker2:
  broker3:
