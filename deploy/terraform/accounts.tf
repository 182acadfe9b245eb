resource "google_service_account" "this" {
  for_each = {
    pipeline = "Runs partrec's steps"
    serving  = "Runs partrec's endpoint"
    trigger  = "Starts a partrec run when logs are uploaded"
    uploader = "Adds logs, and cannot read them"
  }
  account_id   = "partrec-${each.key}"
  display_name = each.value
  depends_on   = [google_project_service.used]
}

locals {
  account = { for name, account in google_service_account.this : name => "serviceAccount:${account.email}" }

  # Grants are keyed by these names, which Terraform knows before the accounts exist.
  member = merge(
    local.account,
    { for member in setunion(var.operators, var.analysts) : member => member },
    { owners = "projectOwner:${var.project}" },
  )

  # An operator can run any container as the pipeline, so fewer permissions would protect nothing.
  workers = concat(["pipeline"], tolist(var.operators))

  worker_roles = concat(
    ["roles/aiplatform.user", "roles/bigquery.jobUser"],
    var.dlp ? ["roles/dlp.user"] : [],
    var.dataflow ? ["roles/dataflow.developer"] : [],
  )
  build_roles = [
    "roles/cloudbuild.builds.editor",
    "roles/logging.viewer",
    "roles/serviceusage.serviceUsageConsumer",
  ]
  project_grants = concat(
    setproduct(local.workers, local.worker_roles),
    setproduct(["pipeline"], var.dataflow ? ["roles/dataflow.worker"] : []),
    setproduct(tolist(var.operators), local.build_roles),
    setproduct(tolist(setsubtract(var.analysts, var.operators)), ["roles/bigquery.jobUser"]),
  )

  # Pairs of a member and a service account that it can act as.
  act_as_grants = concat(
    setproduct(["pipeline"], var.dataflow ? ["serving", "pipeline"] : ["serving"]),
    setproduct(["trigger"], local.has_trigger ? ["pipeline"] : []),
    setproduct(tolist(var.operators), ["pipeline", "serving"]),
  )
}

resource "google_project_iam_member" "grant" {
  for_each = { for grant in local.project_grants : join(" ", grant) => grant }
  project  = var.project
  member   = local.member[each.value[0]]
  role     = each.value[1]
}

resource "google_service_account_iam_member" "use" {
  for_each           = { for grant in local.act_as_grants : join(" ", grant) => grant }
  member             = local.member[each.value[0]]
  service_account_id = google_service_account.this[each.value[1]].name
  role               = "roles/iam.serviceAccountUser"
}

# Vertex requires this of any account that a deployed model runs as.
resource "google_service_account_iam_member" "serve" {
  member             = "serviceAccount:${google_project_service_identity.vertex.email}"
  service_account_id = google_service_account.this["serving"].name
  role               = "roles/iam.serviceAccountAdmin"
}

resource "google_secret_manager_secret_iam_member" "read" {
  for_each  = toset(concat(local.workers, ["serving"]))
  secret_id = google_secret_manager_secret.key.id
  member    = local.member[each.key]
  role      = "roles/secretmanager.secretAccessor"
}

resource "google_secret_manager_secret_iam_member" "fill" {
  for_each  = { for grant in setproduct(var.operators, ["secretVersionAdder", "viewer"]) : join(" ", grant) => grant }
  secret_id = google_secret_manager_secret.key.id
  member    = each.value[0]
  role      = "roles/secretmanager.${each.value[1]}"
}

resource "google_bigquery_dataset_iam_member" "access" {
  for_each = merge(
    { for name in var.analysts : name => "dataViewer" },
    { for name in local.workers : name => "dataEditor" },
  )
  dataset_id = google_bigquery_dataset.warehouse.dataset_id
  member     = local.member[each.key]
  role       = "roles/bigquery.${each.value}"
}

resource "google_artifact_registry_repository_iam_member" "read" {
  for_each   = toset(local.workers)
  location   = var.region
  repository = google_artifact_registry_repository.images.name
  member     = local.member[each.key]
  role       = "roles/artifactregistry.reader"
}
