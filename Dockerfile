FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    CARGO_PROFILE_RELEASE_STRIP=true cargo build --locked --release --bin weir \
    && deploy/docker/lay-out-image target/release/weir /image

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /image/var/lib/weir /var/lib/weir
# A number, so that Kubernetes can see that it is not root.
USER 65532:65532
WORKDIR /var/lib/weir
EXPOSE 6070 8080 8081
# No ENTRYPOINT and no WEIR_* variable: either would get in the way of `command: /bin/ratelimit`.
CMD ["/bin/weir", "serve", "--policy", "/etc/weir", "--data", "/var/lib/weir"]
