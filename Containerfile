# One image for the controller, the Kubernetes bridge, its webhook and `hocket node`.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*


FROM python AS libraries
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/hocket
ENV PATH=/opt/hocket/bin:$PATH
WORKDIR /source
# The relay runs on a training image's own Python, which may have no gRPC.
RUN for version in 3.10 3.11 3.12 3.13 3.14; do \
        pip install --quiet --no-cache-dir --no-compile --only-binary :all: \
            --python-version "$version" --platform "manylinux2014_$(uname -m)" \
            --platform "manylinux_2_28_$(uname -m)" \
            --target "/opt/hocket-agent/relay-libraries/$version" 'grpcio>=1.49.1' 'protobuf>=3.20.3' \
        && touch "/opt/hocket-agent/relay-libraries/$version/google/__init__.py" || exit; \
    done
COPY setup.cfg .
RUN python -c "import configparser; setup = configparser.ConfigParser(); setup.read('setup.cfg'); \
print(setup['options.extras_require']['kubernetes'])" > requirements.txt \
    && pip install --quiet --no-cache-dir --requirement requirements.txt


# /opt/hocket-agent is what the webhook has copied into a training pod.
FROM libraries AS hocket
COPY . .
RUN pip install --quiet --no-cache-dir --no-deps --prefix /installed . \
    && mkdir /opt/hocket-agent/hocket \
    && cp -R agent proto /opt/hocket-agent/hocket \
    && cc -O2 -Wall -Wextra -Werror -shared -fPIC -o /opt/hocket-agent/preload.so deploy/image/preload.c \
    && echo /opt/hocket-agent/preload.so > /opt/hocket-agent/ld.so.preload \
    && chmod -R a+rX /opt/hocket-agent


FROM python
COPY --from=libraries /opt/hocket /opt/hocket
COPY --from=hocket /installed /opt/hocket
COPY --from=hocket /opt/hocket-agent /opt/hocket-agent
# numba does not start without a place for the router's compiled code.
ENV PATH=/opt/hocket/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 65532:65532
ENTRYPOINT ["hocket"]
