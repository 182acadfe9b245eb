locals {
  has_trigger    = var.function_source != ""
  function_count = local.has_trigger ? 1 : 0
}

data "archive_file" "function" {
  count       = local.function_count
  type        = "zip"
  source_dir  = var.function_source
  output_path = "${path.root}/.terraform/function.zip"
}

# The name includes the content hash, because Terraform redeploys only if the name changes.
resource "google_storage_bucket_object" "function" {
  count      = local.function_count
  bucket     = google_storage_bucket.this["builds"].name
  name       = "function/${data.archive_file.function[0].output_md5}.zip"
  source     = data.archive_file.function[0].output_path
  depends_on = [google_storage_bucket_iam_policy.this]
}

resource "google_cloudfunctions2_function" "trigger" {
  count    = local.function_count
  name     = "partrec-trigger"
  location = var.region

  build_config {
    runtime     = "python311"
    entry_point = "on_upload"
    source {
      storage_source {
        bucket = google_storage_bucket_object.function[0].bucket
        object = google_storage_bucket_object.function[0].name
      }
    }
  }

  service_config {
    service_account_email = google_service_account.this["trigger"].email
    available_memory      = "1Gi"
    timeout_seconds       = 300
    max_instance_count    = 1 # events are handled sequentially
    ingress_settings      = "ALLOW_INTERNAL_ONLY"
  }

  event_trigger {
    event_type            = "google.cloud.storage.object.v1.finalized"
    trigger_region        = var.region
    service_account_email = google_service_account.this["trigger"].email
    retry_policy          = "RETRY_POLICY_RETRY" # the function debounces through redelivery
    event_filters {
      attribute = "bucket"
      value     = google_storage_bucket.this["logs"].name
    }
  }

  depends_on = [time_sleep.event_grants]
}

# Eventarc validates these grants when it creates the trigger, and they take minutes to propagate.
resource "time_sleep" "event_grants" {
  count           = local.function_count
  create_duration = "5m"
  depends_on = [
    google_project_iam_member.eventarc_agent,
    google_project_iam_member.publish_events,
    google_project_iam_member.receive_events,
  ]
}

resource "google_project_iam_custom_role" "start_runs" {
  count   = local.function_count
  role_id = "partrecStartRuns"
  title   = "Start and list pipeline runs"
  permissions = [
    "aiplatform.pipelineJobs.create",
    "aiplatform.pipelineJobs.get",
    "aiplatform.pipelineJobs.list",
  ]
}

resource "google_project_iam_member" "start_runs" {
  count   = local.function_count
  project = var.project
  member  = local.account.trigger
  role    = google_project_iam_custom_role.start_runs[0].name
}

resource "google_project_iam_member" "receive_events" {
  count   = local.function_count
  project = var.project
  member  = local.account.trigger
  role    = "roles/eventarc.eventReceiver"
}

resource "google_cloud_run_service_iam_member" "deliver_events" {
  count    = local.function_count
  location = var.region
  service  = google_cloudfunctions2_function.trigger[0].name
  member   = local.account.trigger
  role     = "roles/run.invoker"
}

data "google_storage_project_service_account" "storage" {
  count      = local.function_count
  depends_on = [google_project_service.used]
}

resource "google_project_iam_member" "publish_events" {
  count   = local.function_count
  project = var.project
  member  = "serviceAccount:${data.google_storage_project_service_account.storage[0].email_address}"
  role    = "roles/pubsub.publisher"
}
