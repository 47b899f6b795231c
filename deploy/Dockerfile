# From the repository's root: docker build -f deploy/Dockerfile -t landfall .
# For workers, build on it an image with the programs that your tasks need.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/landfall landfall
COPY --from=build /built/bin/landfall /usr/local/bin/
USER landfall
WORKDIR /var/lib/landfall
EXPOSE 8470
ENTRYPOINT ["landfall"]
# Plain HTTP, for a TLS proxy in front. Without one, give --tls-cert and --tls-key instead.
CMD ["serve", "--listen", "0.0.0.0:8470", "--allow-http", "--no-publish"]
