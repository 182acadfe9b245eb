locals {
  # Each bucket's members by storage role, and the object lifetime in days by prefix.
  buckets = {
    logs = {
      roles = {
        objectCreator = ["uploader"]
        objectViewer  = ["pipeline"]
        objectAdmin   = tolist(var.operators)
      }
      expiry = var.log_days == null ? {} : { "" = var.log_days }
    }
    restricted = {
      roles  = { objectAdmin = local.workers }
      expiry = { "staging/" = 7 } # in case a run is killed and no other follows
    }
    data = {
      roles  = { objectAdmin = local.workers, objectViewer = tolist(var.analysts) }
      expiry = { "exports/" = 1 }
    }
    builds = {
      roles  = { objectAdmin = concat(["owners"], tolist(var.operators)) }
      expiry = { "images/" = 7 }
    }
  }

  bindings = {
    for name, bucket in local.buckets : name => merge(
      { for role, names in bucket.roles : "roles/storage.${role}" => [for member in names : local.member[member]] if length(names) > 0 },
      {
        # For the bucket's metadata, which Dataflow and `partrec doctor` read.
        "roles/storage.legacyBucketReader" = [for member in local.workers : local.member[member]]
        # Lets the project's owners manage the bucket, though not read its objects.
        "roles/storage.legacyBucketOwner" = [local.member.owners]
      },
      # `gsutil cp` lists its destination, to distinguish an object from a prefix.
      { for role in [google_project_iam_custom_role.list_logs.name] : role => [local.account.trigger, local.account.uploader] if name == "logs" },
    )
  }
}

resource "google_project_iam_custom_role" "list_logs" {
  role_id     = "partrecListLogs"
  title       = "List objects without reading them"
  permissions = ["storage.objects.list"]
  depends_on  = [google_project_service.used]
}

# No versioning: it would retain the data that `partrec forget` erases.
resource "google_storage_bucket" "this" {
  for_each                    = local.buckets
  name                        = "${var.project}-partrec-${each.key}"
  location                    = upper(var.region)
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  depends_on                  = [google_project_service.used]

  dynamic "lifecycle_rule" {
    for_each = each.value.expiry
    content {
      action {
        type = "Delete"
      }
      condition {
        age            = lifecycle_rule.value
        matches_prefix = compact([lifecycle_rule.key])
      }
    }
  }
}

data "google_iam_policy" "bucket" {
  for_each = local.buckets

  dynamic "binding" {
    for_each = local.bindings[each.key]
    content {
      role    = binding.key
      members = binding.value
    }
  }
}

# Replaces the entire policy, because the default one grants access to project viewers and editors.
resource "google_storage_bucket_iam_policy" "this" {
  for_each    = local.buckets
  bucket      = google_storage_bucket.this[each.key].name
  policy_data = data.google_iam_policy.bucket[each.key].policy_data
}
