FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY algorithms algorithms
COPY client client
COPY service service
RUN python -m venv /opt/fitserve \
    && /opt/fitserve/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/fitserve /opt/fitserve
# A platform that assigns its own user id puts that user in group 0.
RUN useradd --create-home --uid 10001 fitserve \
    && install -d -o fitserve -g 0 -m 770 /data \
    && install -d -o fitserve /opt/fitserve/kernels
USER 10001
ENV PATH=/opt/fitserve/bin:$PATH FITSERVE_HOME=/data NUMBA_CACHE_DIR=/opt/fitserve/kernels
# Kernels are compiled for the builder's CPU. On another kind, each compiles again at first use.
RUN fitserve compile
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["fitserve"]
CMD ["serve", "--host", "0.0.0.0"]
