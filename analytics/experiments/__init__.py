"""The statistics and reports of A/B tests."""
