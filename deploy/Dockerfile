# From the repository's root:
#   docker build -f deploy/Dockerfile -t sidelane:0.1.0 .
#   docker build -f deploy/Dockerfile -t sidelane-forms:0.1.0 --target forms .

ARG PYTHON_IMAGE=python:3.15-slim-trixie

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY . .
# pip compiles the bytecode, which a read-only container could not cache.
RUN python -m venv /opt/sidelane \
 && /opt/sidelane/bin/pip install --no-cache-dir -c constraints.txt ".[operator]"

FROM build AS build-forms
RUN /opt/sidelane/bin/pip install --no-cache-dir -c constraints.txt ".[ansible]"

FROM ${PYTHON_IMAGE} AS base
# /tmp is the only directory that must be writable.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home sidelane
ENV PATH=/opt/sidelane/bin:$PATH HOME=/tmp LANG=C.UTF-8
ENTRYPOINT ["sidelane"]

FROM base AS forms
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openssh-client \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-forms /opt/sidelane /opt/sidelane
USER 10001:10001
CMD ["serve", "forms"]

FROM base AS sidelane
COPY --from=build /opt/sidelane /opt/sidelane
USER 10001:10001
CMD ["--help"]
