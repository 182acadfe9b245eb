# Runs every step on Vertex and Kubeflow, and is the worker for Dataflow and Dask.
# From the repository's root: docker build --file deploy/pipeline.Dockerfile .
# The first stage has compilers, for the few packages without a wheel.
FROM python:3.11.4-bookworm AS dependencies
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY requirements/lock.txt requirements/
RUN python -m venv /opt/partrec
ENV PATH=/opt/partrec/bin:$PATH
RUN pip install --no-deps --requirement requirements/lock.txt

FROM dependencies AS build
COPY . .
RUN pip install --no-deps --no-build-isolation --root /installation .

FROM python:3.11.4-slim-bookworm
COPY --from=apache/beam_python3.11_sdk:2.48.0 /opt/apache/beam /opt/apache/beam
# Two layers, so that a change to partrec alone reuses the 2 GB of dependencies.
COPY --from=dependencies /opt/partrec /opt/partrec
COPY --from=build /installation/opt/partrec /opt/partrec
# Beam's boot program would otherwise create a new virtual environment, without these packages.
ENV PATH=/opt/partrec/bin:$PATH PYTHONUNBUFFERED=1 RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# The launcher of Kubeflow Pipelines 2.0.0 and 2.0.1 runs as this user and creates nested output
# directories with mode 0644, which only root can enter.
USER 0
WORKDIR /home/partrec
# For Dataflow; a step's spec overrides the command.
ENTRYPOINT ["/opt/apache/beam/boot"]
