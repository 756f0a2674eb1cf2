# The image that `stylus deploy kubernetes|compose` runs. Build it in the unpacked archive of `make dist`:
#
#   docker build -t "stylus:$(bin/stylus --version | cut -d' ' -f2)" .

# Its glibc must be no older than that of the machine that built the archive.
ARG BASE=debian:trixie-slim
FROM ${BASE}

# Python is for nodes in Python, and curl for Compose's health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl python3 \
    && rm -rf /var/lib/apt/lists/*

# A new Docker volume takes its owner from the image.
RUN install -d -o 65532 -g 65532 /srv/stylus /srv/stylus/data /srv/stylus/pipeline

COPY bin /opt/stylus/bin
COPY lib /opt/stylus/lib
COPY licenses /opt/stylus/licenses
ENV PATH=/opt/stylus/bin:$PATH

USER 65532:65532
WORKDIR /srv/stylus/pipeline
EXPOSE 7400 9400
ENTRYPOINT ["stylus"]
CMD ["--help"]
