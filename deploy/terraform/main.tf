terraform {
  required_version = "~> 1.5"
  required_providers {
    google      = { source = "hashicorp/google", version = "~> 4.71" }
    google-beta = { source = "hashicorp/google-beta", version = "~> 4.71" }
    archive     = { source = "hashicorp/archive", version = "~> 2.4" }
    time        = { source = "hashicorp/time", version = "~> 0.9.1" }
  }
}

provider "google" {
  project = var.project
  region  = var.region
}

resource "google_project_service" "used" {
  for_each = toset(concat(
    ["aiplatform", "artifactregistry", "bigquery", "cloudbuild", "secretmanager", "storage"],
    ["cloudresourcemanager", "iam"],
    var.dlp ? ["dlp"] : [],
    var.dataflow ? ["compute", "dataflow"] : [],
    local.has_trigger ? ["cloudfunctions", "eventarc", "pubsub", "run"] : [],
  ))
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

# Has no version, so that the key is never in Terraform's state. `partrec init` adds one.
resource "google_secret_manager_secret" "key" {
  secret_id  = "partrec-key"
  depends_on = [google_project_service.used]

  replication {
    user_managed {
      replicas {
        location = var.region
      }
    }
  }

  # Stored data cannot be extended without it.
  lifecycle {
    prevent_destroy = true
  }
}

# The pipeline creates the table and the views.
resource "google_bigquery_dataset" "warehouse" {
  dataset_id            = "partrec"
  location              = var.region
  max_time_travel_hours = 48 # the minimum, since time travel retains erased data
  depends_on            = [google_project_service.used]
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "partrec"
  location      = var.region
  format        = "DOCKER"
  depends_on    = [google_project_service.used]

  # The step cache is keyed by the image's name, so a tag must always refer to the same code.
  docker_config {
    immutable_tags = true
  }
}
