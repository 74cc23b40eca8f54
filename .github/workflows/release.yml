# A tag such as v0.3.0 publishes that version's archives, image and chart, once CI has passed on it.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.check.outputs.version }}
      image: ${{ steps.check.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version in Cargo.toml
        id: check
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "The tag is $GITHUB_REF_NAME, and Cargo.toml has version $version." >&2
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yml

  build:
    needs: version
    strategy:
      matrix:
        # The archives need the builder's glibc or a later one, so these are the oldest runners.
        include:
          - {architecture: amd64, runner: ubuntu-22.04}
          - {architecture: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      TAGGED: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.version }}-${{ matrix.architecture }}
      VERSION: ${{ needs.version.outputs.version }}
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the Rust that Cargo.toml names, and OpenSSL's headers
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --no-self-update
          rustup default "$version"
          sudo apt-get update --quiet
          sudo apt-get install --quiet --yes libssl-dev pkg-config
      - run: deploy/archive
      - run: deploy/archive --static
      - name: Build the image, of the archive's binary
        run: |
          deploy/image-files target/release/raftsman target/image
          docker build --file deploy/Dockerfile --target prebuilt --tag "$TAGGED" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" \
            --label org.opencontainers.image.licenses=Apache-2.0 target/image
          docker save --output "target/archive/image-$ARCHITECTURE.tar" "$TAGGED"
      - name: Check that the image serves a client on the host
        timeout-minutes: 2
        run: |
          docker run --detach --name raftsman --publish 127.0.0.1:9092:9092 "$TAGGED"
          until docker exec raftsman raftsman ready; do sleep 1; done
          echo hello | target/release/raftsman produce first --create
          [[ $(target/release/raftsman consume first --from-beginning --max-messages 1) == hello ]]
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: target/archive
          if-no-files-found: error

  publish:
    needs: [version, ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      VERSION: ${{ needs.version.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
          merge-multiple: true
      - name: Pack the chart, with this image as its default
        run: |
          sed -i "s|^  repository: raftsman\$|  repository: $IMAGE|" deploy/helm/raftsman/values.yaml
          helm package deploy/helm/raftsman --destination built
          helm template "built/raftsman-$VERSION.tgz" | grep --fixed-strings "$IMAGE:$VERSION"
      - name: Push the image, for both architectures
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            docker load --input "built/image-$architecture.tar"
            docker push "$IMAGE:$VERSION-$architecture"
          done
          tags=(--tag "$IMAGE:$VERSION")
          [[ $VERSION == *-* ]] || tags+=(--tag "$IMAGE:latest")
          docker buildx imagetools create "${tags[@]}" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Make the release
        run: |
          flags=(--verify-tag --notes "The image is \`$IMAGE:$VERSION\`. CHANGELOG.md says what has changed.")
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" built/raftsman-*
