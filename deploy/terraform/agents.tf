# Google creates a service agent, and grants its role, only some time after a service is first
# used. An agent that is created on request, as here, exists immediately but has no role.

data "google_project" "this" {
  project_id = var.project
  depends_on = [google_project_service.used]
}

# This creates the custom code agent too, but returns only the primary agent's address.
resource "google_project_service_identity" "vertex" {
  provider = google-beta
  project  = var.project
  service  = google_project_service.used["aiplatform"].service
}

resource "google_project_iam_member" "vertex_agent" {
  project = var.project
  member  = "serviceAccount:${google_project_service_identity.vertex.email}"
  role    = "roles/aiplatform.serviceAgent"
}

resource "google_project_iam_member" "vertex_custom_code_agent" {
  project    = var.project
  member     = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-aiplatform-cc.iam.gserviceaccount.com"
  role       = "roles/aiplatform.customCodeServiceAgent"
  depends_on = [google_project_service_identity.vertex]
}

resource "google_project_service_identity" "eventarc" {
  count    = local.function_count
  provider = google-beta
  project  = var.project
  service  = google_project_service.used["eventarc"].service
}

resource "google_project_iam_member" "eventarc_agent" {
  count   = local.function_count
  project = var.project
  member  = "serviceAccount:${google_project_service_identity.eventarc[0].email}"
  role    = "roles/eventarc.serviceAgent"
}
