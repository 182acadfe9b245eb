# From the repository's root:
#   gcloud builds submit --config deploy/cloudbuild.yaml \
#     --substitutions _REPOSITORY=REGION-docker.pkg.dev/PROJECT/partrec,_TAG=$(git rev-parse --short HEAD)
# Use a new tag for each build: neither the step cache nor the Pusher detects a reassigned tag.
steps:
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, deploy/pipeline.Dockerfile, --tag, "${_REPOSITORY}/pipeline:${_TAG}", .]
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, deploy/serving.Dockerfile, --tag, "${_REPOSITORY}/serving:${_TAG}", .]
    waitFor: ["-"]
images:
  - "${_REPOSITORY}/pipeline:${_TAG}"
  - "${_REPOSITORY}/serving:${_TAG}"
options:
  # Cloud Build rejects a build with a custom service account unless it sets a log destination.
  logging: CLOUD_LOGGING_ONLY
timeout: 1800s
