"""`partrec doctor`: read-only checks of a workspace and its cloud resources."""
