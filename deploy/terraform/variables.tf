variable "project" {
  description = "The id of a dedicated project: project-level roles give access to the raw logs."
  type        = string
}

variable "region" {
  type    = string
  default = "us-central1"
}

variable "operators" {
  description = "Members who build images, submit runs and run partrec's commands. They can read raw logs and the key."
  type        = set(string)

  validation {
    condition     = length(var.operators) > 0 && alltrue([for member in var.operators : can(regex("^(user|group|serviceAccount):", member))])
    error_message = "Name at least one operator, each as user:ADDRESS, group:ADDRESS or serviceAccount:ADDRESS."
  }
}

variable "analysts" {
  description = "Members who can read the de-identified warehouse and the dashboard."
  type        = set(string)
  default     = []
}

variable "dlp" {
  description = "Whether Cloud DLP computes the pseudonyms."
  type        = bool
  default     = false
}

variable "dataflow" {
  description = "Whether the Beam steps run on Dataflow."
  type        = bool
  default     = false
}

variable "log_days" {
  description = "Delete raw logs at this age, whether or not a run has read them. Null keeps them."
  type        = number
  default     = null
}

variable "function_source" {
  description = "The directory that `partrec trigger` wrote. Empty means no function."
  type        = string
  default     = ""
}
