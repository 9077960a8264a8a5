# The last stage, and so the default, is the service: no torch, and not root.
# `--target train` adds training. BASE is any Debian-like image with Python 3.11.4 or later.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/aminet
WORKDIR /source
COPY . .
# "[words]" adds what AMINET_TEXT_MODEL needs.
ARG EXTRAS=
RUN /opt/aminet/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM build AS build-train
# PyPI's torch for Linux brings gigabytes of CUDA. Set this empty to take it all the same.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN /opt/aminet/bin/pip install --no-cache-dir --constraint constraints.txt \
        ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --no-deps torch \
    && /opt/aminet/bin/pip install --no-cache-dir --constraint constraints.txt ".[train]"

FROM ${BASE} AS runtime
ENV PATH=/opt/aminet/bin:$PATH ORT_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home --home-dir /var/lib/aminet aminet \
    && install --directory --owner aminet --group aminet /var/lib/aminet/models
WORKDIR /var/lib/aminet
USER 10001

FROM runtime AS train
COPY --from=build-train /opt/aminet /opt/aminet
ENTRYPOINT ["python", "-m", "training.fit"]

FROM runtime AS service
COPY --from=build /opt/aminet /opt/aminet
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/ready')"]
CMD ["aminet", "serve", "--host", "0.0.0.0"]
