"""The Cloud Function that starts a run when logs are uploaded."""
