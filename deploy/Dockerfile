# From source, with the repository as the context:
#     docker build -f deploy/Dockerfile -t raftsman .
# From a binary that was built on a Linux host, with no image to pull:
#     deploy/image-files target/release/raftsman target/image
#     docker build -f deploy/Dockerfile -t raftsman --target prebuilt target/image
# That binary may be a static one, which docs/getting-started.md shows how to build.

ARG BUILDER=rust:1.95-bookworm

FROM scratch AS runtime
# A user's file and variables beat RAFTSMAN_DEFAULT_*. The file is read if it is there, which is where Kafka's image has it.
ENV PATH=/usr/local/bin \
    RAFTSMAN_DEFAULT_CONFIG=/mnt/shared/config/server.properties \
    RAFTSMAN_DEFAULT_DATA_DIR=/data \
    RAFTSMAN_DEFAULT_HOST=0.0.0.0 \
    RAFTSMAN_ADMIN_LISTEN=0.0.0.0:9644
USER 65532:65532
VOLUME /data
EXPOSE 9092 9192 9644
HEALTHCHECK --interval=2s --timeout=5s --start-period=60s CMD ["raftsman", "ready"]
ENTRYPOINT ["raftsman"]
CMD ["server"]

# Docker's legacy builder runs every stage above the one that it is asked for. So this one comes before the build,
# and names no file that the repository lacks.
FROM runtime AS prebuilt
COPY . /

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package raftsman && deploy/image-files target/release/raftsman /image

FROM runtime
COPY --from=build /image/ /
