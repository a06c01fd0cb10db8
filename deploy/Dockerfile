# From the repository's root: docker build -f deploy/Dockerfile -t hookmill .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package hookmill \
    && install -D --strip target/release/hookmill /out/hookmill \
    && mkdir -p /out/lib/hookmill

# Kafka's client, OpenSSL and SQLite are inside the binary; this image adds libc and the public CA certificates.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/hookmill /usr/local/bin/hookmill
COPY --from=build --chown=65532:65532 --chmod=700 /out/lib/ /var/lib/
ENV HOOKMILL_DATA_DIR=/var/lib/hookmill \
    HOOKMILL_LISTEN=0.0.0.0:7070 \
    HOOKMILL_ADMIN_LISTEN=0.0.0.0:7071
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
EXPOSE 7070 7071
ENTRYPOINT ["/usr/local/bin/hookmill"]
CMD ["serve"]
