# Only the server, without TensorFlow or Beam. Vertex passes the port and the model in variables.
# From the repository's root: docker build --file deploy/serving.Dockerfile .
FROM python:3.11.4-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY requirements/lock.txt requirements/serving.txt requirements/
RUN python -m venv /opt/partrec
ENV PATH=/opt/partrec/bin:$PATH
RUN pip install --constraint requirements/lock.txt --requirement requirements/serving.txt setuptools wheel
COPY . .
RUN pip install --no-deps --no-build-isolation .

FROM python:3.11.4-slim-bookworm
RUN useradd --uid 10001 --create-home partrec
COPY --from=build /opt/partrec /opt/partrec
# PARTREC_SERVING_IMAGE tells `partrec serve` that the analytics libraries are not installed.
ENV PATH=/opt/partrec/bin:$PATH PYTHONUNBUFFERED=1 PARTREC_SERVING_IMAGE=1
USER 10001
WORKDIR /home/partrec
EXPOSE 8080
ENTRYPOINT ["partrec", "serve"]
