ARG BASE=python:3.14-slim
FROM ${BASE}
WORKDIR /opt/pixelfleet

# cpu, or default for CUDA 13, or cu126 for older drivers and cards.
ARG TORCH_BUILD=cpu
# With an empty package, so that a change to the code does not install everything again.
COPY .python-version pyproject.toml constraints.txt ./
COPY scripts/setup.sh scripts/
RUN mkdir pixelfleet && touch pixelfleet/__init__.py README.md \
    && EXTRAS= PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 scripts/setup.sh \
    && rm -rf .uv /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home pixelfleet \
    && install -d -m 700 -o pixelfleet /state

COPY . .
ENV PATH=/opt/pixelfleet/.venv/bin:$PATH NUMBA_CACHE_DIR=/var/cache/numba
# A first run compiles the ray caster once, for whichever user runs it.
RUN chmod -R a+rX actors common learner replay_service pixelfleet deploy \
    && pixelfleet train --runtime inline --wandb off --frames 1 --eval-episodes 1 --run-dir /tmp/first \
    && rm -r /tmp/first \
    && chmod -R a+rwX $NUMBA_CACHE_DIR
USER pixelfleet
ENTRYPOINT ["deploy/compose.sh"]
